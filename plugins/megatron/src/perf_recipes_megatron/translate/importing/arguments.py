"""From Megatron-LM's arguments to a run with our keys."""

from collections.abc import Iterator
from typing import Any

from perf_recipes import Count, RecipeError, convert
from perf_recipes_megatron.translate.engine import Argument, Engine
from perf_recipes_megatron.translate.importing.deriving import Arguments, derive
from perf_recipes_megatron.translate.importing.run import Run, differs
from perf_recipes_megatron.translate.names import (
    SPECIAL_ARGUMENTS,
    flag_for,
    name_of,
    special_argument,
)
from perf_recipes_megatron.translate.values import DTYPES

REQUIRED = ("num_layers", "hidden_size", "num_attention_heads", "seq_length", "micro_batch_size")
_SIZES = (
    *REQUIRED, "tensor_model_parallel_size", "pipeline_model_parallel_size",
    "context_parallel_size", "global_batch_size", "num_layers_per_virtual_pipeline_stage",
    "make_vocab_size_divisible_by", "vocab_size", "padded_vocab_size", "max_position_embeddings",
    "world_size",
)  # fmt: skip
OLDER_ARGUMENTS = {
    name: Argument(None, takes, {flag_for(name): True})
    for name, takes in (
        ("checkpoint_num_layers", "int"),
        ("activations_checkpoint_method", "text"),
        ("activations_checkpoint_num_layers", "int"),
    )
}
"""Arguments that Megatron-LM once had, and that its forks still have."""


def run_of(given: Arguments, engine: Engine) -> Run:
    """Return the run that Megatron-LM would make of these arguments and its own defaults."""
    defaults = {name: argument.default for name, argument in engine.arguments.items()}
    args = defaults | {name: value for name, value in given.items() if not name.startswith("_")}
    _replace_older_spellings(args)
    _replace_older_recompute(args)
    _replace_deepspeed_experts(args)
    if pattern := args["hybrid_layer_pattern"]:
        args["num_layers"] = len(str(pattern).partition("/")[0].replace("|", ""))
    for name in _SIZES:
        args[name] = convert(flag_for(name), Count | None, args.get(name))
    if missing := [flag_for(name) for name in REQUIRED if args[name] is None]:
        raise RecipeError(f"Megatron-LM needs {', '.join(missing)}, which it lacks")
    num_gpus = args.pop("world_size")
    notes = list(_doubts_about_vocabulary(args))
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
        engine=engine,
        values=values,
        defaults=default_values,
        unknown=unknown,
        num_gpus=num_gpus,
        notes=notes,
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


def _replace_older_recompute(args: Arguments) -> None:
    """Recompute was once called checkpointing, and always covered whole layers."""
    is_on = args.pop("checkpoint_activations", None)
    method = args.pop("activations_checkpoint_method", None)
    layers = args.pop("activations_checkpoint_num_layers", None)
    oldest_layers = args.pop("checkpoint_num_layers", None)
    if is_on or method:
        args["recompute_granularity"] = "full"
        args["recompute_method"] = method or args["recompute_method"] or "uniform"
        args["recompute_num_layers"] = layers or oldest_layers or args["recompute_num_layers"] or 1


def _replace_deepspeed_experts(args: Arguments) -> None:
    """Megatron-DeepSpeed logs a list of expert counts, in which 1 means a dense layer."""
    if not isinstance(args["num_experts"], list):
        return
    counts = set(convert("--num-experts", list[Count], args["num_experts"]))
    if len(counts) != 1:
        raise RecipeError("its layers differ in their number of experts, which no config can hold")
    (experts,) = counts
    interval = convert("--expert-interval", Count, args.pop("expert_interval", 2))
    topk, ep = args.pop("topk", 1), args.pop("moe_expert_parallel_size", 1)
    args["num_experts"] = experts if experts > 1 else None
    if experts > 1:
        args |= {"moe_layer_freq": interval, "moe_router_topk": topk}
        args["expert_model_parallel_size"] = ep


def _doubts_about_vocabulary(args: Arguments) -> Iterator[str]:
    """Only the mock tokenizers and TikTokenizer read --vocab-size."""
    tokenizer = str(args["tokenizer_type"] or "NullTokenizer")
    has_own_size = not tokenizer.startswith(("Null", "TikTokenizer"))
    if has_own_size and args["vocab_size"] and not args["padded_vocab_size"]:
        yield (
            f"Megatron-LM takes the vocabulary from its tokenizer, and not from --vocab-size "
            f"{args['vocab_size']}. If the two differ, give model.vocab_size=N"
        )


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
