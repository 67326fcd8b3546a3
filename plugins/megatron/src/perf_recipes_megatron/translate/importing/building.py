"""From a run to a config. Every setting becomes a field, is passed through, or is named."""

import contextlib
import json
import re
from typing import Any

from perf_recipes import (
    ConfigContainer,
    Count,
    Dataset,
    Lora,
    Model,
    RecipeError,
    convert,
    known_kinds,
    registry,
)
from perf_recipes_cli import Imported, ImportRequest
from perf_recipes_megatron.launching.secrets import (
    is_harmless_entry,
    is_harmless_setting,
    is_harmless_variable,
)
from perf_recipes_megatron.translate.built_model import is_plain
from perf_recipes_megatron.translate.importing.leftovers import place_leftovers
from perf_recipes_megatron.translate.importing.model_card import Values, count_as_model_card
from perf_recipes_megatron.translate.importing.models import model_for
from perf_recipes_megatron.translate.importing.remarks import remarks_on_speed
from perf_recipes_megatron.translate.importing.run import Run, differs
from perf_recipes_megatron.translate.names import name_of
from perf_recipes_preflight import KEYS

_REQUIRED_OF_MODEL = ("num_layers", "hidden_size", "num_attention_heads", "seq_length")
_REQUIRED_TO_RUN = ("train.train_iters", "optimizer.lr", "tokenizer.tokenizer_type")
# A tokenizer's class says nothing of its size, so its file must have the published one's name too.
_VOCABULARY_SIZES = {
    ("GPT2BPETokenizer", "gpt2-vocab.json"): 50_304,
    ("GPT2BPETokenizer", "vocab.json"): 50_304,
    ("Llama2Tokenizer", "tokenizer.model"): 32_000,
}
# A config file holds 50,000 values and 1 MiB. These leave room for its other settings.
_LONGEST_BLEND = 45_000
_LARGEST_BLEND_BYTES = 1_000_000
_BYTES_AROUND_AN_ENTRY = len("  - ''\n")
# Each has a setting that ends in _samples, and one that ends in _iters.
_LEFT_TO_LAUNCH_UNLESS_ON = (
    "train.exit_signal_handler",
    "checkpoint.async_save",
    "checkpoint.dist_ckpt_optim_fully_reshardable",
)
_DURATIONS = ("train.train", "scheduler.lr_decay", "scheduler.lr_warmup", "scheduler.lr_wsd_decay")
_SET_BY_LAUNCHER = re.compile(
    r"MASTER_(ADDR|PORT)|(NODE_|LOCAL_)?RANK|WORLD_SIZE|PET_.*|CUDA_VISIBLE_DEVICES"
)


def build(run: Run, request: ImportRequest) -> Imported:
    config = ConfigContainer()
    _set_cluster_and_batch(config, run, request)
    _respell(run.values)
    _leave_out_long_blend(run)
    config.model = _model(run)
    if (kind := run.values.get("dataset.kind", "pretrain")) != "pretrain":
        config.dataset = Dataset(kind=kind)
    if any(key.startswith("peft.") for key in run.values):
        config.peft = Lora()
    fields = config.settings().keys()
    with_field = {key: value for key, value in run.values.items() if key in fields}
    without_field = {key: value for key, value in run.values.items() if key not in fields}
    refused = _set_fields(config, run, with_field)
    left_out = place_leftovers(config, run, refused | without_field)
    left_out += _set_environment(config, run)
    return Imported(config, left_out, [*run.notes, *remarks_on_speed(config)])


def _set_cluster_and_batch(config: ConfigContainer, run: Run, request: ImportRequest) -> None:
    values, gpus_per_replica = run.values, 1
    for key in (KEYS["tp"], KEYS["pp"], KEYS["cp"]):
        gpus_per_replica *= convert(key, Count, values.get(key, 1))
    stated = run.num_gpus or (run.replicas and run.replicas * gpus_per_replica)
    count = request.num_gpus or stated
    needed = {"--gpu TYPE": request.gpu, "--gpus N": count}
    if missing := [option for option, value in needed.items() if not value]:
        raise RecipeError(f"it does not say what it ran on; give {' and '.join(missing)}")
    if stated and count != stated:
        run.notes.append(f"the file is for {stated} GPUs; --gpus makes that {count}, at its batch")
    config.update({"cluster": {"gpu": request.gpu, "num_gpus": count}})
    config.cluster.engine = request.engine or run.engine.release

    micro_key, global_key = KEYS["micro_batch"], KEYS["global_batch"]
    micro_batch = convert(micro_key, Count, values.get(micro_key))
    replicas = max(1, config.cluster.num_gpus // gpus_per_replica)
    global_batch = values.get(global_key) or micro_batch * replicas
    values[global_key] = convert(global_key, Count, global_batch)


def _respell(values: dict[str, Any]) -> None:
    """Rewrite the settings that a config states in another way than the engine."""
    for duration in _DURATIONS:
        key = f"{duration}_samples"
        if samples := convert(key, int | None, values.pop(key, None)):
            values[f"{duration}_iters"] = max(1, samples // values[KEYS["global_batch"]])
    if isinstance(collects_garbage := values.get("train.manual_gc_eval"), bool):
        values["train.manual_gc_eval"] = None if collects_garbage else 0
    for key in _LEFT_TO_LAUNCH_UNLESS_ON:
        values[key] = values.get(key) or None
    if values.get("checkpoint.most_recent_k") == -1:
        values["checkpoint.most_recent_k"] = None
    is_layer_wise = values.pop("optimizer.use_layer_wise_distributed_optimizer", None)
    optimizer = values.get("optimizer.optimizer")
    if optimizer == "dist_muon" or (optimizer == "muon" and is_layer_wise):
        values |= {"optimizer.optimizer": "dist_muon", "optimizer.use_distributed_optimizer": False}


def _leave_out_long_blend(run: Run) -> None:
    """Leave out a blend that no config file could hold. All but `launch` do as well without it."""
    blend = run.values.get("dataset.data_path")
    if not isinstance(blend, list):
        return
    size = sum(len(json.dumps(str(entry))) - len('""') + _BYTES_AROUND_AN_ENTRY for entry in blend)
    if len(blend) > _LONGEST_BLEND or size > _LARGEST_BLEND_BYTES:
        del run.values["dataset.data_path"]
        run.unknown[f"a blend of {len(blend):,} paths and weights"] = True
        run.notes.append(
            "its blend is too long for a config file, so the config has mock data. To launch it, "
            "merge the shards and give --data"
        )


def _model(run: Run) -> Model:
    """Return the run's model, and rewrite the run's `model.` settings to suit it."""
    keys = [key for key in run.values if key.startswith("model.")]
    values = {key.removeprefix("model."): run.values.pop(key) for key in keys}
    for name in _REQUIRED_OF_MODEL:
        values[name] = convert(f"model.{name}", Count, values.get(name))
    count_as_model_card(values)
    draft = _draft_model(run, values)
    metadata = values.pop("extra_checkpoint_metadata", None)
    if isinstance(metadata, dict):
        values["hf_model_id"] = values.get("hf_model_id") or metadata.get("hf_model_id")
    vocab_size = draft.vocab_size or run.values.get("tokenizer.vocab_size")
    if not vocab_size:
        vocab_size = values["vocab_size"] = _assumed_vocabulary(run)
    model = model_for(frozenset(draft.kinds), values, vocab_size or 1)
    if model.architecture and not is_plain(model):
        run.notes.append(f"the model is taken as {model.architecture.name}, which is built alike")
    else:
        run.notes.append("no installed architecture is built alike, so its model_type is megatron")
    if not vocab_size:
        model.hf_config["vocab_size"] = "${vocab_size}"
    model.layer_kinds = draft.layer_kinds
    run.values |= {f"model.{name}": value for name, value in values.items()}
    return model


def _draft_model(run: Run, values: Values) -> Model:
    """Return a model with only the run's fields, which tells the kinds of layer that it has.

    The engine lists the settings of every kind. A kind whose settings are all at their defaults is
    not in the model, and they are removed from `values`.
    """
    draft = Model()
    fields = set(vars(draft))
    for kind in known_kinds().values():
        own_fields = set(kind.field_names) - fields
        given = own_fields & values.keys()
        if any(_is_unusual(run, f"model.{name}", values[name]) for name in given):
            fields |= own_fields
        else:
            for name in given:
                del values[name]
    for name, value in values.items():
        if name in fields:
            with contextlib.suppress(RecipeError):  # `_set_fields` names it.
                setattr(draft, name, value)
    return draft


def _is_unusual(run: Run, key: str, value: Any) -> bool:
    return differs(value, run.defaults.get(key)) and value not in name_of(key).usual_values


def _assumed_vocabulary(run: Run) -> int | None:
    """Return the vocabulary's size if the tokenizer is a known one, and leave a note."""
    file = run.values.get("tokenizer.vocab_file") or run.values.get("tokenizer.tokenizer_model")
    kind = str(run.values.get("tokenizer.tokenizer_type"))
    size = _VOCABULARY_SIZES.get((kind, str(file).rpartition("/")[2]))
    if not size and (name := run.values.get("tokenizer.tokenizer_model")):
        one_for_each_model = {recipe.parts.model: recipe for recipe in registry.find()}
        configs = (recipe.build() for recipe in one_for_each_model.values())
        size = next((cfg.vocab_size for cfg in configs if cfg.model.hf_model_id == name), None)
    guess = f"{size:,} is assumed from its tokenizer's name. For another size, " if size else ""
    run.notes.append(
        f"it does not state the size of the vocabulary; {guess}give model.vocab_size=N"
    )
    return size


def _set_fields(config: ConfigContainer, run: Run, values: dict[str, Any]) -> dict[str, Any]:
    """Set each value's field. Returns the secrets, and the values that their fields refuse."""
    refused, assumed = {}, []
    for key, value in values.items():
        section_name, _, name = key.partition(".")
        section = getattr(config, section_name)
        if isinstance(value, dict) and "_target_" not in value:
            kept = {
                entry: item for entry, item in value.items() if is_harmless_entry(key, entry, item)
            }
            run.unknown |= {f"{key}.{entry}": value[entry] for entry in value if entry not in kept}
            value = kept
        if not is_harmless_setting(key, value):
            refused[key] = value
        elif value is None:
            is_only_length = key == "train.train_iters" and not values.get("train.num_epochs")
            is_cleared = not is_only_length and _try_to_set(section, name, None)
            if not is_cleared and key in _REQUIRED_TO_RUN:
                assumed.append(f"{key}={getattr(section, name)}")
        elif key in KEYS.values() or _is_size_of_model(key, value):
            # Without its layout or a size, the config would be another run.
            setattr(section, name, value)
        elif not _try_to_set(section, name, value):
            refused[key] = value
    tokenizer = config.tokenizer
    if tokenizer.tokenizer_type == "NullTokenizer" and config.vocab_size:
        tokenizer.vocab_size = tokenizer.vocab_size or config.vocab_size
    if assumed:
        run.notes.append(f"a run needs more than it states, so the config has {' '.join(assumed)}")
    return refused


def _is_size_of_model(key: str, value: Any) -> bool:
    """Some forks write 0 or -1 for a size that is not set."""
    is_size = re.fullmatch(r"model\.(.*_)?(num_.*|size|length|channels|rank|dim|topk)", key)
    return bool(is_size) and type(value) is int and value > 0


def _try_to_set(section: object, name: str, value: Any) -> bool:
    try:
        setattr(section, name, value)
    except RecipeError:
        return False
    return True


def _set_environment(config: ConfigContainer, run: Run) -> list[str]:
    """Pin the variables that do not follow from the layout. Returns those that are left out."""
    derived, left_out = config.derived_environment(), []
    for name, value in run.environment.items():
        if _SET_BY_LAUNCHER.fullmatch(name):
            left_out.append(f"{name}, which the launcher sets")
        elif not is_harmless_variable(name, value):
            left_out.append(
                f"{name}, which may be a secret: name it with `launch --pass-env`, or add "
                f"env_vars.{name}=VALUE"
            )
        elif derived.get(name) != str(value):
            config.env_vars[name] = value
    return left_out
