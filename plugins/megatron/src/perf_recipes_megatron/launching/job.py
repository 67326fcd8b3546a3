"""A job: a checked config, a site, and the files that every launcher shares."""

import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, RecipeName, dumps, registry
from perf_recipes_megatron.bridge import engine_settings, reshards_by_default
from perf_recipes_megatron.launching import storage
from perf_recipes_megatron.launching.downloads import downloads_of, own_processor
from perf_recipes_megatron.launching.mounts import Mount
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.stopping import with_timely_stop
from perf_recipes_megatron.launching.tracing import trace_record
from perf_recipes_megatron.translate.hugging_face import exported_values, hf_shape, weights_need
from perf_recipes_preflight import Layout, Problem, training_of

CONFIG_FILE = "config.yaml"
RECORD_FILE = "job.json"
FULL_CONFIG_FILE = "full.yaml"
"""In the folder of a sweep's trial: its layout, with the user's own steps, data and checkpoints."""
LOG_FOLDER = "logs"
UNFINISHED_FILE = ".unfinished"
"""Left by a run that has saved and stopped early, for the script that resubmits it."""
_PACKAGES_THAT_ARE_NOT_PLUGINS = ("perf-recipes-core", "perf-recipes-cli", "perf-recipes-preflight")
_HOMES = {"HF_HOME": "huggingface", "NEMO_HOME": "nemo"}


@attrs.frozen(kw_only=True)
class Job:
    """A checked config and the site that it will run on. A launcher writes its files from this."""

    config: ConfigContainer
    """The config that is saved in the job folder."""
    site: Site
    """The keys of the cluster profile, with the options on top."""
    folder: Path
    """The absolute path of the job folder when the job runs."""
    environment: dict[str, str]
    """The job's variables. train.py sets them itself, so a launcher need not."""
    warnings: list[Problem]
    """The checks' warnings."""
    rehearses: "Job | None" = None
    """For a rehearsal: the real job."""
    export: str | None = None
    """The folder in which the job leaves a Hugging Face model or adapter."""
    merge: bool = False
    """Whether an adapter is exported as part of a whole model."""
    trust_remote_code: bool = False
    """Whether the job may run the code in a model's or tokenizer's folder."""
    nodes: Sequence[str] = ()
    """The names of the nodes to run on. Empty: the scheduler chooses."""
    tests_nodes: bool = False
    """Whether it checks the nodes in place of training. One rank's failure must not end it."""
    earlier_logs: dict[str, int] = attrs.Factory(dict)
    """The folder's logs of other configs, each with its size when this job replaced theirs."""
    resumed_configs: Sequence[str] = ()
    """The digests of the folder's earlier configs whose run this job goes on with."""

    @property
    def name(self) -> str:
        """The name to give the scheduler. It can be any text without control characters."""
        name = self.site.job_name or default_name((self.rehearses or self).config)
        return f"rehearsal-{name}" if self.rehearses else name

    @property
    def running_config(self) -> ConfigContainer:
        """The config with the settings that make it save and stop before the time limit."""
        return with_timely_stop(self.config, self.site)

    @property
    def num_nodes(self) -> int:
        """How many nodes to ask for."""
        return self.config.cluster.num_nodes

    @property
    def gpus_per_node(self) -> int:
        """How many ranks to start on each node. A small job uses only part of its node."""
        return min(self.config.cluster.gpus_per_node, self.config.cluster.num_gpus)

    @property
    def mounts(self) -> list[Mount]:
        """The container's mounts, in the order in which to mount them."""
        return storage.mounts_of(self.site, self.folder)

    @property
    def downloads(self) -> list[str]:
        """What the job will fetch from Hugging Face."""
        return [str(download) for download in downloads_of(self.config)]

    @property
    def cache(self) -> str:
        """The folder for downloads and prepared data. A relative one is in the job folder."""
        return storage.cache_folder(self.config, self.site)

    @property
    def outputs(self) -> str | None:
        """The folder for dumps and traces, or None if they would be lost with a pod.

        A relative one is in the job folder.
        """
        if self.site.launcher.runs_in_folder:
            return "."
        return self.cache if storage.mount_under(self.cache, self.site, self.folder) else None

    @property
    def homes(self) -> dict[str, str]:
        """The variables that send downloads to the cache, unless the user has set them."""
        given = {*self.environment, *self.site.pass_env}
        return {name: f"{self.cache}/{part}" for name, part in _HOMES.items() if name not in given}

    @property
    def inherits_homes(self) -> bool:
        """Whether the values of those variables in the user's shell win over the job's.

        They do not in a container, which may be unable to see the folders that they name.
        """
        return not (self.site.is_contained or self.site.cache_dir)

    @property
    def passed_variables(self) -> list[str]:
        """The names of the secrets that a launcher must pass to every rank, and never write."""
        names = []
        if self.downloads:
            names.append("HF_TOKEN")
        if self.config.logger.wandb_project:
            names.append("WANDB_API_KEY")
        return list(dict.fromkeys([*names, *self.site.pass_env]))

    @property
    def version(self) -> str:
        """The version of perf-recipes that writes the job."""
        return importlib.metadata.version("perf-recipes-megatron")

    def shared_files(self) -> dict[str, str]:
        """Return the text of the files that every job has, train.py among them, by name."""
        config_text = dumps(self.config)
        record = json.dumps(self._record(config_text), indent=2) + "\n"
        return {CONFIG_FILE: config_text, RECORD_FILE: record, **_modules()}

    def _train_function(self) -> str:
        """Bridge's finetune() insists on weights to start from. A benchmark can do without."""
        checkpoint = self.config.checkpoint
        has_weights = (checkpoint.pretrained_checkpoint or checkpoint.load) and not self.rehearses
        name = "finetune" if self.config.task != "pretrain" and has_weights else "pretrain"
        return f"megatron.bridge.training.{name}.{name}"

    def _rehearsal_record(self) -> dict[str, Any] | None:
        """The real run's settings, whose weights and checkpoint folder a rehearsal checks."""
        if self.rehearses is None:
            return None
        real = self.rehearses.config.to_dict()
        return {"checkpoint": real["checkpoint"], "ddp": real["ddp"]}

    def _export_record(self) -> dict[str, Any] | None:
        if self.export is None:
            return None
        return {
            "folder": self.export,
            "merge": self.merge,
            "values": exported_values(self.config),
            "command": self.site.launcher.export_command,
        }

    def _record(self, config_text: str) -> dict[str, Any]:
        """The contents of job.json."""
        site, gpu = self.site, self.config.cluster.hardware
        real_config = (self.rehearses or self).config
        packages = {p.distribution: p.version for p in registry.plugins if p.distribution}
        packages |= {
            name: importlib.metadata.version(name) for name in _PACKAGES_THAT_ARE_NOT_PLUGINS
        }
        major, minor = divmod(round(gpu.compute_capability * 10), 10)
        return {
            "made_with": dict(sorted(packages.items())),
            "made_for": {
                "megatron-bridge": self.config.cluster.engine,
                "container": site.container or None,
            },
            "site_keys": site.given_keys,
            "config_sha256": digest(config_text),
            "summary": summary(self.config),
            "earlier_logs": self.earlier_logs,
            "resumed_configs": list(self.resumed_configs),
            "train_function": self._train_function(),
            "runs_in_folder": site.launcher.runs_in_folder,
            "gpu": {"name": f"NVIDIA {gpu.name.upper()}", "major": major, "minor": minor},
            "gpus_per_node": self.gpus_per_node,
            "downloads": [download._asdict() for download in downloads_of(self.config)],
            "own_processor": own_processor(real_config),
            "cache": self.cache,
            "outputs": self.outputs,
            "homes": self.homes,
            "inherits_homes": self.inherits_homes,
            "unfinished_file": UNFINISHED_FILE if site.resubmit else None,
            "rehearses": self._rehearsal_record(),
            "shape": hf_shape(real_config),
            "weights_need": weights_need(real_config, is_trusted=self.trust_remote_code),
            "trust_remote_code": self.trust_remote_code,
            "batch_limits": batch_limits(self.config),
            "trace": trace_record(self.config, site.trace) if site.trace else None,
            "export": self._export_record(),
            "training": training_of(self.config),
            "reshards_if_it_can": reshards_by_default(self.config),
            "environment": self.environment,
            "settings": engine_settings(self.running_config),
        }


def is_shared_name(name: str) -> bool:
    """Return whether a job folder of any launcher can have a file or a folder of this name."""
    return name in (CONFIG_FILE, RECORD_FILE, FULL_CONFIG_FILE, LOG_FOLDER, "cache", *_modules())


def digest(config_text: str) -> str:
    return hashlib.sha256(config_text.encode()).hexdigest()


def summary(config: ConfigContainer) -> str:
    """Describe the facts that a run's speed depends on, and that the engine does not log."""
    cluster, model = config.cluster, config.model
    return (
        f"{config.task} on {cluster.num_gpus} x {cluster.gpu}, {config.mixed_precision.name}, "
        f"{model.num_layers} layers of width {model.hidden_size}, sequence {model.seq_length}"
    )


def batch_limits(config: ConfigContainer) -> dict[str, Any]:
    """Return the limits on a batch size that is fitted to the data."""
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
    """Return the source of the modules that run in the container, by file name."""
    sources = resources.files("perf_recipes_megatron.in_job").iterdir()
    return {
        source.name: source.read_text(encoding="utf-8")
        for source in sorted(sources, key=lambda source: source.name)
        if source.name.endswith(".py") and source.name != "__init__.py"
    }


def default_name(config: ConfigContainer) -> str:
    """Name a job as a recipe would be named that had this config."""
    recipe, cluster = RecipeName.parse(config.origin or ""), config.cluster
    if recipe:
        model, variant = recipe.model, recipe.variant
    else:
        path_or_id = str(config.origin or config.model.name)
        model, variant = path_or_id.rstrip("/").rpartition("/")[2], None
    size = f"{cluster.num_gpus}gpu"
    parts = (model, config.task, size, cluster.gpu, config.mixed_precision.name, variant)
    return "_".join(part for part in parts if part)
