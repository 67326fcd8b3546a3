"""From Megatron-LM's arguments to a run with our keys."""

from typing import Any

from perf_recipes import Count, RecipeError, convert
from perf_recipes_megatron.translate.engine import Engine
from perf_recipes_megatron.translate.importing.deriving import Arguments, derive
from perf_recipes_megatron.translate.importing.run import Run, differs
from perf_recipes_megatron.translate.names import (
    SPECIAL_ARGUMENTS,
    flag_for,
    name_of,
    special_argument,
)
from perf_recipes_megatron.translate.values import DTYPES

_REQUIRED = ("num_layers", "hidden_size", "num_attention_heads", "seq_length", "micro_batch_size")
_SIZES = (
    *_REQUIRED, "tensor_model_parallel_size", "pipeline_model_parallel_size",
    "context_parallel_size", "global_batch_size", "num_layers_per_virtual_pipeline_stage",
    "make_vocab_size_divisible_by", "vocab_size", "padded_vocab_size", "max_position_embeddings",
    "world_size",
)  # fmt: skip


def run_of(given: Arguments, engine: Engine) -> Run:
    """Return the run that Megatron-LM would make of these arguments and its own defaults."""
    defaults = {name: argument.default for name, argument in engine.arguments.items()}
    args = defaults | {name: value for name, value in given.items() if not name.startswith("_")}
    _replace_older_spellings(args)
    if pattern := args["hybrid_layer_pattern"]:
        args["num_layers"] = len(str(pattern).partition("/")[0].replace("|", ""))
    for name in _SIZES:
        args[name] = convert(flag_for(name), Count | None, args.get(name))
    if missing := [flag_for(name) for name in _REQUIRED if args[name] is None]:
        raise RecipeError(f"Megatron-LM needs {', '.join(missing)}, which it lacks")
    num_gpus = args.pop("world_size")
    derived = derive(args)
    values, keyless = _by_key(args, engine)
    default_values, keyless_defaults = _by_key(defaults, engine)
    values |= derived
    if values.get("ddp.num_buckets"):
        _keep_bucket_count_usable(values)
    unknown = {
        flag_for(name): value
        for name, value in keyless.items()
        if differs(value, keyless_defaults.get(name))
    }
    return Run(
        engine=engine, values=values, defaults=default_values, unknown=unknown, num_gpus=num_gpus
    )


def _replace_older_spellings(args: Arguments) -> None:
    for older in SPECIAL_ARGUMENTS.values():
        newer = older.replaced_by
        if not newer or not (value := args.pop(older.name, None)):
            continue
        if older.stands_for:
            args[newer] = older.stands_for
        elif older.wins or not args[newer]:
            args[newer] = value


def _by_key(args: Arguments, engine: Engine) -> tuple[dict[str, Any], Arguments]:
    """Return the values by our keys, and the arguments that have no key."""
    values, keyless = {}, {}
    for name, given in args.items():
        if special_argument(name).is_ignored:
            continue
        value = _as_bridge_takes_it(name, given)
        if key := engine.key_of(name):
            record = name_of(key)
            values[key] = not value if record.is_negated and name == record.argument else value
        else:
            keyless[name] = value
    return values, keyless


def _as_bridge_takes_it(name: str, value: Any) -> Any:
    if special_argument(name).may_be_single and isinstance(value, list) and len(value) == 1:
        return value[0]
    if name.endswith("dtype") and not name.startswith(("moe_", "dsa_")):  # Those stay text.
        return None if value == "auto" else DTYPES.get(str(value), value)
    return value


def _keep_bucket_count_usable(values: dict[str, Any]) -> None:
    """Unset the overlaps that are off, so that the hand-off gives Bridge no `comm_overlap`.

    With that section, Bridge chooses a bucket size, and then refuses a count of buckets.
    """
    for key in values:
        if key.startswith("comm_overlap.") and not key.endswith(("grad_reduce", "param_gather")):
            values[key] = values[key] or None
    has_virtual_stages = bool(values["model.virtual_pipeline_model_parallel_size"])
    overlaps_sends = has_virtual_stages and not values["comm_overlap.batch_p2p_comm"]
    values["comm_overlap.overlap_p2p_comm"] = overlaps_sends
    values["comm_overlap.batch_p2p_comm"] = not overlaps_sends
