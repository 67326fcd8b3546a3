"""A job: a checked config, a site, and the files that every launcher shares."""

import hashlib
import importlib.metadata
import json
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, RecipeError, Tokenizer, dumps
from perf_recipes_megatron import handoff
from perf_recipes_megatron.bridge import engine_settings
from perf_recipes_megatron.launch.quoting import refuse_control_characters
from perf_recipes_megatron.launch.site import Site
from perf_recipes_preflight import ConfigError, Problem, require_no_errors

CONFIG_FILE = "config.yaml"
LOG_FOLDER = "logs"
_SECRET = re.compile(r"(^|[_.])(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$", re.IGNORECASE)
_DATASET_REPOSITORIES = {"squad": "rajpurkar/squad"}


@attrs.frozen
class Job:
    config: ConfigContainer
    site: Site
    folder: Path
    """Where the folder is when the job runs."""
    environment: dict[str, str]
    warnings: list[Problem]

    @classmethod
    def prepare(cls, config: ConfigContainer, site: Site, out: Path) -> "Job":
        """Refuse what cannot run or cannot be written down, before anything is written."""
        folder = Path(site.job_dir) if site.job_dir else out.resolve()
        if not folder.is_absolute():
            raise RecipeError(f"--job-dir must be an absolute path, not {folder}")
        # The site's variables count for the checks, but are no part of the saved config.
        on_site = config.copy()
        on_site.env_vars.update(site.env)
        in_scripts = {"the job folder": str(folder), "the recipe's name": config.origin}
        for what, text in _texts(in_scripts | attrs.asdict(site) | on_site.environment()):
            refuse_control_characters(what, text)
        for key, _ in _texts(on_site.to_dict()):
            if _SECRET.search(key):
                raise RecipeError(
                    f"{key} looks like a secret, and would be written to the job's files. "
                    "Keep it in your environment, and name it with --pass-env."
                )
        warnings = require_no_errors(on_site, "the config has errors, so nothing was written")
        _require_weights(config)
        return cls(config, site, folder, on_site.environment(), warnings)

    @property
    def name(self) -> str:
        return self.site.job_name or self.config.origin or "perf-recipes"

    @property
    def gpus_per_node(self) -> int:
        return min(self.config.cluster.gpus_per_node, self.config.cluster.num_gpus)

    @property
    def train_function(self) -> str:
        """Bridge's finetune() insists on weights to start from. A benchmark can do without."""
        checkpoint = self.config.checkpoint
        has_weights = checkpoint.pretrained_checkpoint or checkpoint.load
        name = "finetune" if self.config.task != "pretrain" and has_weights else "pretrain"
        return f"megatron.bridge.training.{name}.{name}"

    @property
    def downloads(self) -> list[str]:
        """What the job will fetch from Hugging Face."""
        tokenizer, dataset = self.config.tokenizer, self.config.dataset
        wanted = {
            "tokenizer": tokenizer.tokenizer_type == "HuggingFaceTokenizer"
            and tokenizer.tokenizer_model,
            "image processor": dataset.hf_processor_path,
            "data set": _DATASET_REPOSITORIES.get(dataset.dataset_name or "", dataset.dataset_name),
        }
        return [f"{what} {name}" for what, name in wanted.items() if name and name[0] not in "/."]

    @property
    def passed_variables(self) -> list[str]:
        """Variables that reach the job by name, and whose values are written nowhere."""
        return list(dict.fromkeys([*["HF_TOKEN"] * bool(self.downloads), *self.site.pass_env]))

    @property
    def version(self) -> str:
        return importlib.metadata.version("perf-recipes-megatron")

    def shared_files(self) -> dict[str, str]:
        config_text = dumps(self.config)
        packages = {
            name: distribution.version
            for distribution in importlib.metadata.distributions()
            if (name := distribution.name or "").startswith("perf-recipes")
        }
        record = {
            "made_with": dict(sorted(packages.items())),
            "made_for": {
                "megatron-bridge": handoff.TESTED_VERSION,
                "container": self.site.container,
            },
            "config_sha256": hashlib.sha256(config_text.encode()).hexdigest(),
            "train_function": self.train_function,
            "environment": self.environment,
            "settings": engine_settings(self.config),
        }
        sources = resources.files("perf_recipes_megatron")
        return {
            CONFIG_FILE: config_text,
            "job.json": json.dumps(record, indent=2) + "\n",
            "train.py": (sources / "launch" / "entry_point.py").read_text(encoding="utf-8"),
            "handoff.py": (sources / "handoff.py").read_text(encoding="utf-8"),
        }


def use_mock_tokenizer(config: ConfigContainer) -> None:
    """Swap in a tokenizer of the same size that downloads nothing."""
    if config.dataset.kind == "sft" or config.dataset.is_users_own:
        raise RecipeError("--mock-tokenizer suits only mock data; this run reads real text")
    config.tokenizer = Tokenizer(vocab_size=config.vocab_size)


def _require_weights(config: ConfigContainer) -> None:
    is_real_sft = config.task == "sft" and config.dataset.is_users_own
    if (config.peft or is_real_sft) and not config.checkpoint.pretrained_checkpoint:
        raise ConfigError(
            f"{'LoRA' if config.peft else 'SFT'} starts from trained weights: pass "
            "checkpoint.pretrained_checkpoint=PATH, a Megatron checkpoint that the job can reach"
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
