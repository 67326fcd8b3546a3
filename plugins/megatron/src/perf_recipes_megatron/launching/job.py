"""A job: a checked config, a site, and the files that every launcher shares."""

import functools
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, RecipeError, RecipeName, Tokenizer, dumps, registry
from perf_recipes_megatron.bridge import engine_settings, exported_values, hf_shape, weights_need
from perf_recipes_megatron.launching import storage
from perf_recipes_megatron.launching.downloads import downloads_of
from perf_recipes_megatron.launching.exporting import (
    EXPORT_COMMANDS,
    export_folder,
    refuse_unexportable,
)
from perf_recipes_megatron.launching.quoting import refuse_control_characters
from perf_recipes_megatron.launching.secrets import refuse_secrets
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.stopping import stopping_in_time
from perf_recipes_megatron.launching.variables import refuse_unkeepable
from perf_recipes_preflight import ConfigError, Layout, Problem, check_memory, require_no_errors

CONFIG_FILE = "config.yaml"
RECORD_FILE = "job.json"
LOG_FOLDER = "logs"
UNFINISHED_FILE = ".unfinished"
"""Left by a run that has saved and stopped early, for the script that resubmits it."""
_NO_PLUGINS = ("perf-recipes-core", "perf-recipes-cli", "perf-recipes-preflight")
_HOMES = {"HF_HOME": "huggingface", "NEMO_HOME": "nemo"}


@attrs.frozen
class Job:
    config: ConfigContainer
    site: Site
    folder: Path
    """Where the folder is when the job runs."""
    environment: dict[str, str]
    warnings: list[Problem]
    rehearses: "Job | None" = None
    export: str | None = None
    """Where the job leaves a Hugging Face model or adapter."""
    merge: bool = False
    """Whether an adapter is exported as part of a whole model."""
    trust_remote_code: bool = False
    earlier_logs: dict[str, int] = attrs.Factory(dict)
    """The folder's logs of other configs, each with its size when this job replaced theirs."""

    @classmethod
    def prepare(
        cls,
        config: ConfigContainer,
        site: Site,
        out: Path,
        export: str | None = None,
        *,
        merge: bool = False,
        trust_remote_code: bool = False,
    ) -> "Job":
        """Refuse what cannot run or cannot be written down, before anything is written."""
        folder = Path(site.job_dir or os.path.realpath(out))
        if not folder.is_absolute():
            raise RecipeError(f"--job-dir must be an absolute path, not {folder}")
        # The site's variables count for the checks, but are no part of the saved config.
        on_site = stopping_in_time(config, site)
        on_site.env_vars.update(site.env)
        environment = on_site.environment()
        in_scripts = {"the job folder": str(folder), "the job's name": _default_name(config)}
        in_scripts["--export"] = export or ""
        in_scripts["checkpoint.save"] = config.checkpoint.save or ""
        for what, text in _texts(in_scripts | attrs.asdict(site) | environment):
            refuse_control_characters(what, text)
        refuse_secrets(environment, _texts(on_site.to_dict() | attrs.asdict(site)))
        refuse_unkeepable(environment | dict.fromkeys(site.pass_env, "/bin"), site.launcher)
        warnings = require_no_errors(on_site, "the config has errors, so nothing was written")
        _require_weights(config)
        storage.refuse_lost_writes(config, site, folder)
        if not trust_remote_code:
            _refuse_remote_code(config)
        if merge and (export is None or not config.peft):
            raise RecipeError("--merge goes with --export, in a run that trains adapters")
        if export is not None:
            refuse_unexportable(config, merge=merge)
            export = export_folder(config, site, folder, export)
        warnings += check_memory(on_site)
        return cls(
            config,
            site,
            folder,
            environment,
            warnings,
            export=export,
            merge=merge,
            trust_remote_code=trust_remote_code,
        )

    @property
    def name(self) -> str:
        name = self.site.job_name or _default_name((self.rehearses or self).config)
        return f"rehearsal-{name}" if self.rehearses else name

    @property
    def running_config(self) -> ConfigContainer:
        return stopping_in_time(self.config, self.site)

    @property
    def gpus_per_node(self) -> int:
        return min(self.config.cluster.gpus_per_node, self.config.cluster.num_gpus)

    @property
    def train_function(self) -> str:
        """Bridge's finetune() insists on weights to start from. A benchmark can do without."""
        checkpoint = self.config.checkpoint
        has_weights = (checkpoint.pretrained_checkpoint or checkpoint.load) and not self.rehearses
        name = "finetune" if self.config.task != "pretrain" and has_weights else "pretrain"
        return f"megatron.bridge.training.{name}.{name}"

    @property
    def downloads(self) -> list[str]:
        """What the job will fetch from Hugging Face."""
        return list(map(str, downloads_of(self.config)))

    @property
    def cache(self) -> str:
        return storage.cache_folder(self.config, self.site)

    @property
    def homes(self) -> dict[str, str]:
        """The variables that send downloads to the cache, unless the user has set them."""
        given = {*self.environment, *self.site.pass_env}
        return {name: f"{self.cache}/{part}" for name, part in _HOMES.items() if name not in given}

    @property
    def inherits_homes(self) -> bool:
        """A home that is set where the job starts may be out of a container's sight."""
        return not (self.site.is_contained or self.site.cache_dir)

    @property
    def passed_variables(self) -> list[str]:
        """Variables that reach the job by name, and whose values are written nowhere."""
        needed = {"HF_TOKEN": self.downloads, "WANDB_API_KEY": self.config.logger.wandb_project}
        return list(dict.fromkeys([*filter(needed.get, needed), *self.site.pass_env]))

    @property
    def version(self) -> str:
        return importlib.metadata.version("perf-recipes-megatron")

    def shared_files(self) -> dict[str, str]:
        config_text = dumps(self.config)
        record = json.dumps(self._record(config_text), indent=2) + "\n"
        return {CONFIG_FILE: config_text, RECORD_FILE: record, **_modules()}

    def _record(self, config_text: str) -> dict[str, Any]:
        site, gpu = self.site, self.config.cluster.hardware
        packages = {p.distribution: p.version for p in registry.plugins if p.distribution}
        packages |= {name: importlib.metadata.version(name) for name in _NO_PLUGINS}
        major, minor = divmod(round(gpu.compute_capability * 10), 10)
        return {
            "made_with": dict(sorted(packages.items())),
            "made_for": {
                "megatron-bridge": self.config.cluster.engine,
                "container": site.container or None,
            },
            "config_sha256": digest(config_text),
            "summary": summary(self.config),
            "earlier_logs": self.earlier_logs,
            "train_function": self.train_function,
            "runs_in_folder": site.launcher != "kubeflow",
            "gpu": {"name": f"NVIDIA {gpu.name.upper()}", "major": major, "minor": minor},
            "downloads": [download._asdict() for download in downloads_of(self.config)],
            "cache": self.cache,
            "homes": self.homes,
            "inherits_homes": self.inherits_homes,
            "unfinished_file": UNFINISHED_FILE if site.resubmit else None,
            "rehearses": self.rehearses
            and {name: self.rehearses.config.to_dict()[name] for name in ("checkpoint", "ddp")},
            "shape": hf_shape((self.rehearses or self).config),
            "weights_need": weights_need(
                (self.rehearses or self).config, is_trusted=self.trust_remote_code
            ),
            "trust_remote_code": self.trust_remote_code,
            "batch_limits": batch_limits(self.config),
            "export": self.export
            and {
                "folder": self.export,
                "merge": self.merge,
                "values": exported_values(self.config),
                "command": EXPORT_COMMANDS[site.launcher],
            },
            "environment": self.environment,
            "settings": engine_settings(self.running_config),
        }


def digest(config_text: str) -> str:
    return hashlib.sha256(config_text.encode()).hexdigest()


def summary(config: ConfigContainer) -> str:
    """What a log's speed is judged by, and the engine's own lines do not say."""
    cluster, model = config.cluster, config.model
    return (
        f"{config.task} on {cluster.num_gpus} x {cluster.gpu}, {config.mixed_precision.name}, "
        f"{model.num_layers} layers of width {model.hidden_size}, sequence {model.seq_length}"
    )


def batch_limits(config: ConfigContainer) -> dict[str, Any]:
    """What a batch that is fitted to the data must keep to."""
    model, layout = config.model, Layout.of(config)
    # Graphs, FP8, offload and every split of the model need sequences of one length.
    needs_one_length = (
        layout.tp * layout.pp * layout.cp * layout.ep > 1
        or model.dispatcher not in (None, "alltoall")
        or model.cuda_graph_impl != "none"
        or config.mixed_precision.name not in ("bf16", "fp16")
        or model.cpu_offloading
        or model.offloaded_modules
        or model.has_vision
    )
    return {"step": layout.batch_step, "lengths_may_vary": not needs_one_length}


@functools.cache
def _modules() -> dict[str, str]:
    """The code that runs in the container."""
    sources = resources.files("perf_recipes_megatron.in_job").iterdir()
    return {
        source.name: source.read_text(encoding="utf-8")
        for source in sorted(sources, key=lambda source: source.name)
        if source.name.endswith(".py") and source.name != "__init__.py"
    }


def use_mock_tokenizer(config: ConfigContainer) -> None:
    """Swap in a tokenizer of the same size that downloads nothing."""
    if config.dataset.kind == "sft" or config.dataset.is_users_own:
        raise RecipeError("--mock-tokenizer suits only mock data; this run reads real text")
    config.tokenizer = Tokenizer(vocab_size=config.vocab_size)


def _default_name(config: ConfigContainer) -> str:
    """As a recipe would be named that ran what this config does."""
    recipe, cluster = RecipeName.parse(config.origin or ""), config.cluster
    known_as = config.origin or config.model.name
    model = recipe.model if recipe else str(known_as).rstrip("/").rpartition("/")[2]
    parts = (model, config.task, f"{cluster.num_gpus}gpu", cluster.gpu, config.mixed_precision.name)
    return "_".join(filter(None, (*parts, recipe and recipe.variant)))


def _require_weights(config: ConfigContainer) -> None:
    is_real_sft = config.task == "sft" and config.dataset.is_users_own
    if (config.peft or is_real_sft) and not config.checkpoint.pretrained_checkpoint:
        raise ConfigError(
            f"{'LoRA' if config.peft else 'SFT'} starts from trained weights: pass "
            "checkpoint.pretrained_checkpoint=PATH, or --weights PATH: a Megatron checkpoint or a "
            "Hugging Face folder that the job can reach"
        )
    if config.dataset.kind == "sft" and config.tokenizer.tokenizer_type == "NullTokenizer":
        raise ConfigError("fine-tuning reads real text: pass --weights that have a tokenizer")


def _refuse_remote_code(config: ConfigContainer) -> None:
    """A config may be someone else's, so only the one who launches it can let code run."""
    options = config.tokenizer.hf_tokenizer_kwargs
    settings = {f"tokenizer.hf_tokenizer_kwargs.{name}": value for name, value in options.items()}
    for name, value in config.passthrough.items():
        entries = value if isinstance(value, dict) else {"": value}
        settings |= {f"+{name}.{entry}".rstrip("."): v for entry, v in entries.items()}
    for key, value in settings.items():
        if key.endswith("trust_remote_code") and value:
            raise RecipeError(
                f"{key} would let a folder's code run. If you trust it, give --trust-remote-code"
            )


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in nested data, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, entry in value.items():
            yield from _texts(entry, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
