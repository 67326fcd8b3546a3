"""A job shrunk to one GPU and a few minutes, to find what would fail after hours in a queue."""

import itertools
import posixpath
from collections.abc import Iterator
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, Model, RecipeError, tuning
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.preparing import prepare_job
from perf_recipes_megatron.launching.shortening import shorten
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.storage import CACHE_IN_THE_POD
from perf_recipes_preflight import (
    Layout,
    as_settings,
    balanced_split,
    given_up,
    has_ordinary_attention,
    kinds_of,
    known_switches,
    main_pattern,
    matmuls_of,
    settle,
    turn_off,
    unjudged_kinds,
)

_LAYERS = 4
_STEPS = 10
_BATCH = 4
_MINUTES = 30
_LONGEST_SEQUENCE = 8192
_CHECKPOINTS = "rehearsal-checkpoints"
# An upper bound on memory, so that a rehearsal needs no planner.
_BYTES_A_PARAMETER = 22  # The weight, its gradient, Adam's state and copies.
_BYTES_A_LOGIT = 10  # The logit and its loss.
_SHARE_OF_MEMORY = 0.8


def rehearsal_of(job: Job, out: Path) -> Job:
    if unknown := unjudged_kinds(job.config.model):
        raise RecipeError(f"shrinking this model needs the plugin that knows its {unknown[0]}")
    config, site = _shrunk(job.config), _for_one_gpu(job.site)
    if real_folder := job.config.checkpoint.save:
        config.checkpoint.save = _CHECKPOINTS
        is_absolute = real_folder.startswith("/")
        if is_absolute and job.folder.is_relative_to(posixpath.normpath(real_folder)):
            raise RecipeError(f"--out is inside the real run's checkpoints, {real_folder}")
    if real_folder and not site.launcher.runs_in_folder:
        # Its one pod shares nothing, and the real run's volume may hold only its checkpoints.
        config.checkpoint.save = None
        site = attrs.evolve(site, cache_dir=site.cache_dir or CACHE_IN_THE_POD)
    small = prepare_job(config, site, out, trust_remote_code=job.trust_remote_code)
    return attrs.evolve(small, warnings=job.warnings, rehearses=job)


def _for_one_gpu(site: Site) -> Site:
    values = dict(site.launcher_values)
    for name, key in site.launcher_keys.items():
        has_value = name in values or (key in site.launcher.keys and key.default is not None)
        if key.for_rehearsal and has_value:
            values[name] = key.for_rehearsal(site[name])
    minutes = min(site.minutes or _MINUTES, _MINUTES)
    return attrs.evolve(site, time=str(minutes), resubmit=False, launcher_values=values)


def _shrunk(real: ConfigContainer) -> ConfigContainer:
    cfg = real.copy()
    _fewer_layers(cfg)
    batch = min(_BATCH, real.train.global_batch_size)
    tuning.set_layout(cfg, global_batch=batch)
    cfg.update(as_settings({"num_gpus": 1, "etp": 1, **(balanced_split(cfg.model, 1, None) or {})}))
    cfg.model.seq_length = min(_LONGEST_SEQUENCE, real.model.seq_length)
    while _memory_bound_bytes(cfg) > _SHARE_OF_MEMORY * cfg.cluster.hardware.memory_bytes:
        if not _halve_width(cfg.model):
            break
    _drop_what_needs_several_gpus(cfg)
    shorten(cfg, _STEPS)
    cfg.validation.eval_iters = min(1, cfg.validation.eval_iters)
    settle(cfg)
    return cfg


def _fewer_layers(cfg: ConfigContainer) -> None:
    """Keep a few layers, and at least one of each kind."""
    model, present = cfg.model, kinds_of(cfg.model)
    count = min(model.num_layers, max(_LAYERS, model.vision_deepstack_outputs))
    if model.hybrid_layer_pattern:
        kinds = dict.fromkeys(main_pattern(model.hybrid_layer_pattern).replace("|", ""))
        if mtp_patterns := model.hybrid_layer_pattern.split("/")[1:]:
            model.mtp_hybrid_override_pattern = mtp_patterns[0]
        count = max(count, len(kinds))
        model.hybrid_layer_pattern = "".join(itertools.islice(itertools.cycle(kinds), count))
    model.num_layers = count
    if model.recompute_num_layers:
        model.recompute_num_layers = 1
    for kind in present:
        cfg.update(kind.with_few_layers(model) if kind.with_few_layers else {})


def _memory_bound_bytes(cfg: ConfigContainer) -> int:
    model, vocabulary, mtp_layers = cfg.model, cfg.vocab_size, cfg.model.mtp_num_layers or 0
    experts = model.num_moe_experts or 1
    parameters_by_kind = {
        kind.name: sum(
            matmul.parameters * (experts if matmul.is_routed else 1)
            for matmul in matmuls_of(model, kind.name)
        )
        for kind in kinds_of(model)
    }
    largest_layer = max(
        sum(parameters_by_kind.get(kind, 0) for kind in layer) for layer in model.layers
    )
    embedding_and_output = 2 * vocabulary * model.hidden_size
    parameters = embedding_and_output + (model.num_layers + mtp_layers) * largest_layer
    logits = model.seq_length * vocabulary * (1 + mtp_layers)
    return _BYTES_A_PARAMETER * parameters + _BYTES_A_LOGIT * logits


def _halve_width(model: Model) -> bool:
    """Halve the widths, and return whether that was possible.

    Heads keep their size, and widths stay multiples of 128, as the kernels want them.
    """
    names = ("hidden_size", "ffn_hidden_size", "moe_ffn_hidden_size")
    halves = {name: (getattr(model, name) or 0) // 256 * 128 for name in names}
    if not halves["hidden_size"]:
        return False
    if has_ordinary_attention(model):
        model.kv_channels = model.head_size
    for name, half in halves.items():
        if half:
            setattr(model, name, half)
    return True


def _drop_what_needs_several_gpus(cfg: ConfigContainer) -> None:
    """Keep every switch that one GPU can run."""
    model, precision = cfg.model, cfg.mixed_precision
    for switch in known_switches(cfg):
        if switch.needs_several_gpus:
            turn_off(cfg, switch)
    model.cpu_offloading_num_layers = min(model.cpu_offloading_num_layers, model.num_layers - 1)
    # Some layers must still be quantized.
    precision.num_layers_at_start_in_bf16 = min(1, precision.num_layers_at_start_in_bf16)
    precision.num_layers_at_end_in_bf16 = min(1, precision.num_layers_at_end_in_bf16)


def untried(job: Job) -> Iterator[str]:
    """Yield the parts of the real job that a rehearsal cannot try."""
    if job.rehearses is None:
        return
    real, small = job.rehearses.config, job.config
    model = real.model
    yield "the full model's memory and speed"
    aspects = {
        f"the network and the layout ({Layout.of(real)})": real.cluster.num_gpus > 1,
        "the layers' real width": model.hidden_size != small.model.hidden_size,
        "the whole sequence length": model.seq_length != small.model.seq_length,
        **dict.fromkeys(given_up(real, small), True),
        "loading the weights, whose files it only checks": real.checkpoint.pretrained_checkpoint,
        "saving": real.checkpoint.save and not small.checkpoint.save,
        "the export": job.rehearses.export,
        "Weights & Biases": real.logger.wandb_project,
        "resuming": real.checkpoint.load,
    }
    yield from (aspect for aspect, applies in aspects.items() if applies)
