"""From a run to a config. Every setting becomes a field, is passed through, or is named."""

import contextlib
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
from perf_recipes_megatron.launching.secrets import is_secret
from perf_recipes_megatron.translate.built_model import built_settings
from perf_recipes_megatron.translate.importing import leftovers
from perf_recipes_megatron.translate.importing.models import as_the_model_card_counts, model_for
from perf_recipes_megatron.translate.importing.run import Run
from perf_recipes_preflight import KEYS

_NEEDED = ("num_layers", "hidden_size", "num_attention_heads", "seq_length")
_VOCABULARIES = {"GPT2BPETokenizer": 50_304, "Llama2Tokenizer": 32_000}
_IN_SAMPLES = ("train.train", "scheduler.lr_decay", "scheduler.lr_warmup", "scheduler.lr_wsd_decay")
# The launcher sets these anew for each job.
_OF_ONE_START = re.compile(
    r"MASTER_(ADDR|PORT)|(NODE_|LOCAL_)?RANK|WORLD_SIZE|PET_.*|CUDA_VISIBLE_DEVICES"
)


def build(run: Run, request: ImportRequest) -> Imported:
    config = ConfigContainer()
    _place(config, run, request)
    _in_our_terms(run.values)
    model = {key[6:]: run.values.pop(key) for key in list(run.values) if key.startswith("model.")}
    for name in _NEEDED:
        model[name] = convert(f"model.{name}", Count, model.get(name))
    as_the_model_card_counts(model)
    config.model = _model(run, model)
    if (kind := run.values.get("dataset.kind", "pretrain")) != "pretrain":
        config.dataset = Dataset(kind=kind)
    if any(key.startswith("peft.") for key in run.values):
        config.peft = Lora()
    fields = config.settings().keys()
    rest = _set_fields(config, run, {key: run.values[key] for key in run.values if key in fields})
    rest |= {key: value for key, value in run.values.items() if key not in fields}
    built = {f"model.{name}": value for name, value in built_settings(config).items()}
    left_out = leftovers.sort(config, run, rest, built)
    return Imported(config, left_out + _set_environment(config, run), run.notes)


def _place(config: ConfigContainer, run: Run, request: ImportRequest) -> None:
    values, ranks = run.values, 1
    for size in ("tp", "pp", "cp"):
        ranks *= convert(KEYS[size], Count, values.get(KEYS[size], 1))
    stated = run.num_gpus or (run.replicas and run.replicas * ranks)
    count = request.num_gpus or stated
    asked = {"--gpu TYPE": request.gpu, "--gpus N": count}
    if missing := [option for option, value in asked.items() if not value]:
        raise RecipeError(f"it does not say what it ran on; give {' and '.join(missing)}")
    if stated and count != stated:
        run.notes.append(f"the file is for {stated} GPUs; --gpus makes that {count}, at its batch")
    config.update({"cluster": {"gpu": request.gpu, "num_gpus": count}})
    config.cluster.engine = request.engine or run.engine.release
    micro_batch = convert(key := KEYS["micro_batch"], Count, values.get(key))
    batch = values.get(key := KEYS["global_batch"]) or micro_batch * max(
        1, config.cluster.num_gpus // ranks
    )
    values[key] = convert(key, Count, batch)


def _in_our_terms(values: dict[str, Any]) -> None:
    for prefix in _IN_SAMPLES:
        key = f"{prefix}_samples"
        if samples := convert(key, int | None, values.pop(key, None)):
            values[f"{prefix}_iters"] = max(1, samples // values[KEYS["global_batch"]])
    if isinstance(collects := values.get("train.manual_gc_eval"), bool):
        values["train.manual_gc_eval"] = None if collects else 0
    # Unless it is on, `launch` decides by whether the run saves.
    values["train.exit_signal_handler"] = values.get("train.exit_signal_handler") or None
    by_layer = values.pop("optimizer.use_layer_wise_distributed_optimizer", None)
    optimizer = values.get("optimizer.optimizer")
    if optimizer == "dist_muon" or (optimizer == "muon" and by_layer):
        values |= {"optimizer.optimizer": "dist_muon", "optimizer.use_distributed_optimizer": False}


def _model(run: Run, values: dict[str, Any]) -> Model:
    """It puts the model's settings back into the run, without those of kinds that it lacks."""
    typed = Model()
    fields = set(vars(typed))
    for kind in known_kinds().values():
        names = kind.settings.__annotations__.keys() - fields
        given = names & values.keys()
        if any(leftovers.differs(values[n], run.defaults.get(f"model.{n}")) for n in given):
            fields |= names
        else:
            values = {name: value for name, value in values.items() if name not in names}
    for name in filter(fields.__contains__, values):
        with contextlib.suppress(RecipeError):  # `_set_fields` names it.
            setattr(typed, name, values[name])
    metadata = values.pop("extra_checkpoint_metadata", None)
    if isinstance(metadata, dict):
        values["hf_model_id"] = values.get("hf_model_id") or metadata.get("hf_model_id")
    size = typed.vocab_size or run.values.get("tokenizer.vocab_size")
    if not size:
        size = values["vocab_size"] = _assumed_vocabulary(run)
    model = model_for(typed, values, size or 1)
    if not size:
        model.hf_config["vocab_size"] = "${vocab_size}"
    model.layer_kinds = typed.layer_kinds
    run.values |= {f"model.{name}": value for name, value in values.items()}
    return model


def _assumed_vocabulary(run: Run) -> int | None:
    kind, name = (run.values.get(f"tokenizer.tokenizer_{key}") for key in ("type", "model"))
    size = _VOCABULARIES.get(str(kind))
    if not size and name:
        recipes = {recipe.parts.model: recipe for recipe in registry.find()}.values()
        configs = (recipe.build() for recipe in recipes)
        size = next((c.vocab_size for c in configs if c.model.hf_model_id == name), None)
    assumed = f"{size:,} is assumed from its tokenizer" if size else "give model.vocab_size=N"
    run.notes.append(f"it does not state the size of the vocabulary; {assumed}")
    return size


def _set_fields(config: ConfigContainer, run: Run, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the values that their fields do not take."""
    refused, ours = {}, []
    for key, value in values.items():
        section, _, name = key.partition(".")
        target = getattr(config, section)
        if isinstance(value, str) and is_secret(key, value):
            refused[key] = value
            continue
        try:
            if value is None and key == "train.train_iters" and not values.get("train.num_epochs"):
                raise RecipeError(key)
            setattr(target, name, value)
        except RecipeError:
            if key in KEYS.values() and value is not None:
                raise
            if value is not None:
                refused[key] = value
            elif key in ("train.train_iters", "optimizer.lr", "tokenizer.tokenizer_type"):
                ours.append(f"{key}={getattr(target, name)}")
    tokenizer = config.tokenizer
    if tokenizer.tokenizer_type == "NullTokenizer" and config.vocab_size:
        tokenizer.vocab_size = tokenizer.vocab_size or config.vocab_size
    if ours:
        run.notes.append(f"a run needs more than it states, so the config has {' '.join(ours)}")
    return refused


def _set_environment(config: ConfigContainer, run: Run) -> list[str]:
    """Pins what does not follow from the layout. Returns what is left out."""
    derived, left_out = config.derived_environment(), []
    for name, value in run.environment.items():
        if is_secret(f"env_vars.{name}", str(value)):
            left_out.append(f"{name}, a secret: name it with `launch --pass-env`")
        elif _OF_ONE_START.fullmatch(name):
            left_out.append(f"{name}, which the launcher sets")
        elif derived.get(name) != str(value):
            config.env_vars[name] = value
    return left_out
