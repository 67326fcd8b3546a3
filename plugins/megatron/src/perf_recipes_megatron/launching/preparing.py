"""Making a Job, after refusing whatever cannot run or cannot be written down."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from perf_recipes import ConfigContainer, RecipeError, Tokenizer, tuning
from perf_recipes_megatron.launching import storage
from perf_recipes_megatron.launching.exporting import export_folder, refuse_unexportable
from perf_recipes_megatron.launching.job import Job, default_name
from perf_recipes_megatron.launching.secrets import refuse_secrets
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.stopping import with_timely_stop
from perf_recipes_megatron.launching.tracing import refuse_untraceable
from perf_recipes_megatron.launching.variables import check_variables
from perf_recipes_preflight import ConfigError, Problem, check_memory, require_no_errors

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def prepare_job(
    config: ConfigContainer,
    site: Site,
    out: Path,
    export: str | None = None,
    *,
    merge: bool = False,
    trust_remote_code: bool = False,
) -> Job:
    folder = Path(site.job_dir or os.path.realpath(out))
    if not folder.is_absolute():
        raise RecipeError(f"--job-dir must be an absolute path, not {folder}")
    config, replaced = _with_tokenizer_for_text(config)
    # The site's variables count for the checks, but are no part of the saved config.
    on_site = with_timely_stop(config, site)
    on_site.env_vars.update(site.env)
    environment = on_site.environment()

    in_scripts = {
        "the job folder": str(folder),
        "the job's name": default_name(config),
        "--export": export,
        "checkpoint.save": config.checkpoint.save,
    }
    _refuse_control_characters(in_scripts | site.to_dict() | environment)
    extra_options = [name for name, key in site.launcher_keys.items() if key.type == list[str]]
    refuse_secrets(environment, _texts(on_site.to_dict() | site.to_dict()), extra_options)
    check_variables(environment, site.pass_env, site.launcher)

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
    job = Job(
        config=config,
        site=site,
        folder=folder,
        environment=environment,
        warnings=[*replaced, *warnings, *check_memory(on_site)],
        export=export,
        merge=merge,
        trust_remote_code=trust_remote_code,
    )
    if site.trace:
        refuse_untraceable(config, job.outputs)
    return job


def _with_tokenizer_for_text(config: ConfigContainer) -> tuple[ConfigContainer, list[Problem]]:
    """Some of NVIDIA's benchmarks pair a public data set with a tokenizer that cannot read it."""
    model_id, is_mock = config.model.hf_model_id, config.tokenizer.tokenizer_type == "NullTokenizer"
    if not (config.dataset.dataset_name and is_mock and model_id):
        return config, []
    readable = config.copy()
    tuning.use_hf_tokenizer(readable, model_id)
    message = f"the mock tokenizer cannot read text, so the job downloads that of {model_id}."
    fix = "to choose another, pass --weights that have a tokenizer"
    return readable, [Problem("warning", "tokenizer-replaced", message, fix)]


def use_mock_tokenizer(config: ConfigContainer) -> None:
    """Swap in a tokenizer of the same size that downloads nothing."""
    if config.dataset.kind == "sft" or config.dataset.is_users_own:
        raise RecipeError("--mock-tokenizer suits only mock data; this run reads real text")
    config.tokenizer = Tokenizer(vocab_size=config.vocab_size)


def _refuse_control_characters(values: Mapping[str, Any]) -> None:
    """A line break would end a directive or a comment, and the rest would run as a command."""
    for key, text in _texts(values):
        if match := _CONTROL_CHARACTER.search(key):  # A mapping's names are the user's text too.
            raise RecipeError(f"the name {key!r} holds the control character {match[0]!r}")
        if match := _CONTROL_CHARACTER.search(text):
            raise RecipeError(f"{key} holds the control character {match[0]!r}")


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
        if isinstance(value, dict):
            settings |= {f"+{name}.{inner}": entry for inner, entry in value.items()}
        else:
            settings[f"+{name}"] = value
    for key, value in settings.items():
        if key.endswith("trust_remote_code") and value:
            raise RecipeError(
                f"{key} would let a folder's code run. If you trust it, give --trust-remote-code"
            )


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield every string in nested data, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, entry in value.items():
            yield from _texts(entry, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
