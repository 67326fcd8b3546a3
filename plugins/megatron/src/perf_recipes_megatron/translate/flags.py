"""`show --format megatron-lm`: a config as the command and environment of Megatron-LM."""

from typing import Any

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_cli import Export, Exporter, shell_word
from perf_recipes_megatron.translate.built_model import is_plain, model_settings
from perf_recipes_megatron.translate.engine import Argument, Engine, engine_of
from perf_recipes_megatron.translate.flag_values import combined_arguments, effective_settings
from perf_recipes_megatron.translate.names import name_of
from perf_recipes_megatron.translate.values import DTYPES
from perf_recipes_preflight import (
    RELEASES,
    architecture_of,
    as_overrides,
    release_of,
    rope_of,
    text_values,
    unaccounted_keys,
)

_SHORT_DTYPES = {long: short for short, long in DTYPES.items()}


class _NoFlagError(Exception):
    """No flag gives an argument this value."""


def export(wanted: ConfigContainer) -> Export:
    """Return the command for a config, and the settings that its flags cannot express."""
    config = release_of(wanted).for_megatron_lm(wanted)
    if config.model.has_vision:
        raise RecipeError("Megatron-LM's flags describe only text models")
    known = config.model.architecture
    if known and (known.has_own_layers or known.split_by != "layout"):
        raise RecipeError(
            "Megatron Bridge builds this architecture with code of its own, which Megatron-LM's "
            "flags cannot describe"
        )
    flags, without_flag = _flags(config)
    replaced = [as_overrides({key: old}) for key, (old, _) in wanted.diff(config).items() if old]
    environment = _environment(config)
    script = "pretrain_hybrid.py" if config.model.hybrid_layer_pattern else "pretrain_gpt.py"

    exports = [f"export {name}={shell_word(value)}" for name, value in environment.items()]
    lines = [f"torchrun {script}", *(" ".join(map(shell_word, words)) for words in flags)]
    data = {
        "script": script,
        "flags": [word for words in flags for word in words],
        "environment": environment,
    }
    text = "\n".join([*exports, " \\\n  ".join(lines)])
    return Export(text, data, [*_untranslated(config), *replaced, *without_flag])


def _flags(config: ConfigContainer) -> tuple[list[list[str]], list[str]]:
    """Return each flag with its values, and the settings that no flag expresses."""
    engine, settings = engine_of(config.cluster.engine), effective_settings(config)
    arguments = combined_arguments(config, settings, engine)
    flags, without_flag = [], []
    for key, value in settings.items():
        default = engine.defaults.get(key)
        if name := engine.argument_of(key):
            arguments[name] = not value if name_of(key).is_negated else value
        elif value != default and (value or default):
            without_flag.append(as_overrides({key: value}))
    for name, value in arguments.items():
        try:
            if words := _words(engine, name, value):
                flags.append(words)
        except _NoFlagError:
            without_flag.append(as_overrides({engine.key_of(name) or name: value}))
    return flags, without_flag


def _environment(config: ConfigContainer) -> dict[str, str]:
    cluster, model = config.cluster, config.model
    # torchrun takes its own options from these, so every flag in the command is Megatron-LM's.
    environment = config.environment() | {
        "PET_NNODES": str(cluster.num_nodes),
        "PET_NPROC_PER_NODE": str(min(cluster.gpus_per_node, cluster.num_gpus)),
    }
    if model.tensor_parallel_num_weight_shards and model.cuda_graph_impl != "none":
        environment.setdefault("CUDA_GRAPHS_USE_NODE_PRIORITY", "1")  # Megatron-LM requires it.
    return environment


def _untranslated(config: ConfigContainer) -> list[str]:
    """Return what the flags leave out of the model and the task."""
    model, known = config.model, architecture_of(config)
    found = [*model.not_imported, *(f"model.hf_config.{key}" for key in unaccounted_keys(config))]
    if not (is_plain(model) or (known and known.kinds)):
        found.append("the architecture itself: RMSNorm, a gated SiLU and RoPE are assumed")
    rope_type = rope_of(text_values(model)).get("rope_type", "default")
    expressible = ["default", model_settings(config)["position_embedding_type"]]
    if known:
        expressible += known.ropes
    if rope_type not in expressible:
        found.append(f"{rope_type} RoPE scaling")
    if config.task != "pretrain":
        found.append(f"the task {config.task}: these flags pretrain every weight")
    return found


def _words(engine: Engine, name: str, value: Any) -> list[str]:
    """Return the flag and its values that set an argument, or nothing if none is needed."""
    argument = engine.arguments[name]
    if name.endswith("dtype"):
        value = _SHORT_DTYPES.get(value, value)
    if value in (None, []) or _is_default_in_every_release(name, argument, value):
        return []
    if argument.kind == "switch":
        return _switch_words(argument, is_on=bool(value))
    takes_file = name == "tp_comm_overlap_cfg"
    if takes_file or isinstance(value, bool | dict):
        raise _NoFlagError

    items = value if isinstance(value, list) else [value]
    texts = [_as_text(item, argument) for item in items]
    if name in engine.choices and not set(texts) <= set(engine.choices[name]):
        raise _NoFlagError
    if isinstance(value, list) and not argument.takes_list:
        joined = ",".join(texts)
        texts = [joined if name.endswith("size") else f"[{joined}]"]
    flag = next(iter(argument.flags))
    if texts[0].startswith("-"):  # The parser would take the value for another flag.
        return [f"{flag}={texts[0]}"]
    return [flag, *texts]


def _is_default_in_every_release(name: str, argument: Argument, value: Any) -> bool:
    defaults = [engine_of(release).arguments.get(name, argument).default for release in RELEASES]
    return all(default in (value, [value]) for default in defaults)


def _switch_words(argument: Argument, *, is_on: bool) -> list[str]:
    for flag, value in argument.flags.items():
        if value == is_on:
            return [flag]
    if is_on != bool(argument.default):
        raise _NoFlagError
    return []


def _as_text(value: Any, argument: Argument) -> str:
    if argument.kind == "int" and isinstance(value, float):
        return str(int(value))
    return str(value)


EXPORTER = Exporter("megatron-lm", export)
