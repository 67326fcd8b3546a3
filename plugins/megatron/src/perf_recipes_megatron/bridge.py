"""From our config to the plain data of the hand-off, and on to Megatron Bridge."""

import os
from typing import Any

import perf_recipes_preflight as preflight
from perf_recipes import ConfigContainer, Model, RecipeError, expand_repeats
from perf_recipes_megatron.in_job import handoff, job_rows
from perf_recipes_megatron.translate.built_model import is_plain
from perf_recipes_megatron.translate.names import NAMES
from perf_recipes_megatron.translate.values import vocabulary_for_tp

_KINDS_OF_A_PLAIN_MODEL = {"attention", "mlp", "experts", "mamba"}
_SPLIT_ERRORS = (
    "split-conflict", "layout-string", "split-chunks", "end-stages", "split-loses-layers",
    "layers-per-stage", "layers-per-chunk",
)  # fmt: skip


def to_bridge(config: ConfigContainer) -> Any:
    """Return Megatron Bridge's own ConfigContainer, not yet finalized. Works offline."""
    settings = engine_settings(config)
    try:
        if os.path.exists(config.dataset.dataset_root or ""):
            settings["row_columns"] = job_rows.Rows(settings["dataset"]).form.columns
        return handoff.build_config(settings, config.environment())
    except (handoff.HandoffError, job_rows.DataError) as error:
        raise RecipeError(str(error)) from error


def engine_settings(config: ConfigContainer) -> dict[str, Any]:
    """Return the config as plain data, with all worked out that a job cannot work out alone."""
    _require_buildable(config.model)
    releases, pattern_split = _under_each_release(config), _pattern_split(config)
    config = config.copy()
    model, layout = config.model, preflight.Layout.of(config)
    if model.positions_per_layer > 1:
        layout = _spell_out_pipeline(model, layout)
    if config.comm_overlap.tp_comm_overlap and layout.tp > 1:
        config.comm_overlap.tp_comm_overlap = preflight.overlaps_tp(config, layout)
    config.update({"ddp.data_parallel_sharding_strategy": config.ddp.sharding_strategy})
    if model.should_pad_vocab and model.vocab_size:
        # Bridge's set-up turns padding off whenever a size is given.
        model.vocab_size = vocabulary_for_tp(model.vocab_size, layout.tp)
    if model.num_leading_dense_layers and not model.moe_layer_freq:
        model.moe_layer_freq = [int("experts" in layer) for layer in model.layers]
    if config.logger.wandb_project:
        config.logger.wandb_exp_name = config.logger.wandb_exp_name or f"{model.name} {config.task}"
    if reshards_by_default(config):
        config.checkpoint.dist_ckpt_optim_fully_reshardable = True
    if not config.checkpoint.save:  # The engine would refuse it, though there is nothing to write.
        config.checkpoint.async_save = None
    config.passthrough = router_settings(config) | config.passthrough
    derived = [name for kind in model.kind_records.values() for name in kind.derived_by_engine]
    return config.to_dict() | {
        "releases": releases,
        "derived_by_engine": ["num_layers", *derived],
        "places": _places_in_bridge(),
        "pattern_split": pattern_split,
    }


def _pattern_split(config: ConfigContainer) -> dict[str, Any] | None:
    """Return the pipeline's split, for an architecture that takes it from marks in its pattern."""
    model = config.model
    if not model.architecture or model.architecture.split_by == "layout":
        return None
    if faults := [problem for problem in preflight.check(config) if problem.code in _SPLIT_ERRORS]:
        raise preflight.ConfigError("the pipeline's split cannot be put into the pattern", faults)
    sizes = preflight.chunk_sizes(model, preflight.Layout.of(config))
    is_in_layout_too = model.architecture.split_by == "both" and len(sizes) > 1
    text = preflight.layout_string(sizes, model.mtp_num_layers or 0)
    return {"chunks": sizes, "layout": expand_repeats(text) if is_in_layout_too else None}


def reshards_by_default(config: ConfigContainer) -> bool:
    """Return whether it is left to us, and right, to save checkpoints for any layout."""
    is_left_to_us = config.checkpoint.dist_ckpt_optim_fully_reshardable is None
    is_kept = bool(config.checkpoint.save) and preflight.is_real_run(config)
    return is_left_to_us and is_kept and preflight.can_reshard(config)


def _require_buildable(model: Model) -> None:
    if is_plain(model) and (others := sorted(model.kinds - _KINDS_OF_A_PLAIN_MODEL)):
        raise preflight.ConfigError(
            f"Megatron Bridge builds {' and '.join(others)} only in an architecture that it knows, "
            "and this model matches none. `show --format megatron-lm` runs it in Megatron-LM"
        )


def _spell_out_pipeline(model: Model, layout: preflight.Layout) -> preflight.Layout:
    """Write the pipeline's split with one `t` for each layer, since the hand-off doubles those."""
    counts_ends = layout.counts_embedding or layout.counts_loss
    if counts_ends and preflight.layout_is_valid(model, layout):
        sizes = preflight.chunk_sizes(model, layout)
        layout = layout._replace(chunks=preflight.layout_string(sizes, model.mtp_num_layers or 0))
        model.account_for_embedding_in_pipeline_split = False
        model.account_for_loss_in_pipeline_split = False
    model.pipeline_model_parallel_layout = layout.chunks and expand_repeats(layout.chunks)
    return layout


def _places_in_bridge() -> dict[str, list[Any]]:
    """Return [Bridge's key, whether the value moves there] for each setting that has another."""
    return {
        key: [name.copy_to or name.move_to, bool(name.move_to)]
        for key, name in NAMES.items()
        if name.copy_to or name.move_to
    }


def router_settings(config: ConfigContainer) -> dict[str, float]:
    """Return the settings that keep fine-tuning from rebalancing a trained router.

    An adapter could not hold a bias that has moved. And padding, which can be most of a batch,
    would count towards both the bias and the balancing loss. A pass-through overrides them.
    """
    dataset, model = config.dataset, config.model
    if not (model.has_experts and dataset.is_users_own and config.task != "pretrain"):
        return {}
    settings = {"model.moe_router_bias_update_rate": 0.0}
    if model.calculate_per_token_loss:
        # The engine would scale the balancing loss by all tokens over the learnt ones.
        settings["model.moe_aux_loss_coeff"] = 0.0
    return settings


def _under_each_release(config: ConfigContainer) -> dict[str, Any]:
    """Return each release's own settings and problems, for a job that finds another installed."""
    layout, records, problems = preflight.Layout.of(config), {}, {}
    for name, release in preflight.RELEASES.items():
        moved = config.copy()
        moved.cluster.engine = name
        problems[name] = preflight.check(moved)
        settings = release.added_settings(moved)
        if config.comm_overlap.tp_comm_overlap and layout.tp > 1:
            settings["comm_overlap.tp_comm_overlap"] = preflight.overlaps_tp(moved, layout)
        records[name] = {"versions": list(release.bridge_versions), "settings": settings}

    def is_in_every_release(problem: preflight.Problem) -> bool:
        return all(problem in found for found in problems.values())

    for name, found in problems.items():
        own = [problem for problem in found if not is_in_every_release(problem)]
        records[name] |= {
            "errors": [str(problem) for problem in own if problem.is_error],
            "warnings": [str(problem) for problem in own if not problem.is_error],
        }
    return records
