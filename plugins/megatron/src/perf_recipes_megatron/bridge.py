"""From our config to the plain data of the hand-off, and on to Megatron Bridge.

Every registry imports this module with the package's entry point, so its functions import the rest.
"""

import os
from typing import Any

from perf_recipes import Architecture, ConfigContainer, RecipeError, expand_repeats

_VOCABULARY_MULTIPLE = 128  # Megatron's own, for each TP rank.
_PLAIN_KINDS = {"attention", "mlp", "experts", "mamba"}


def to_bridge(config: ConfigContainer) -> Any:
    """Megatron Bridge's own ConfigContainer, not yet finalized. Works offline."""
    from perf_recipes_megatron.in_job import handoff, job_rows

    settings = engine_settings(config)
    try:
        if os.path.exists(config.dataset.dataset_root or ""):
            settings["row_columns"] = job_rows.Rows(settings["dataset"]).form.columns
        return handoff.build_config(settings, config.environment())
    except (handoff.HandoffError, job_rows.DataError) as error:
        raise RecipeError(str(error)) from error


def engine_settings(config: ConfigContainer) -> dict[str, Any]:
    """The config as plain data, with what needs preflight's knowledge worked out."""
    import perf_recipes_preflight as preflight
    from perf_recipes_megatron.translate.built_model import is_plain
    from perf_recipes_megatron.translate.names import NAMES

    if is_plain(config.model) and (others := sorted(config.model.kinds - _PLAIN_KINDS)):
        raise preflight.ConfigError(
            f"Megatron Bridge builds {' and '.join(others)} only in an architecture that it knows, "
            "and this model matches none. `show --format megatron-lm` runs it in Megatron-LM"
        )
    config, releases = config.copy(), _under_each_release(config)
    model, layout = config.model, preflight.Layout.of(config)
    if model.positions_per_layer > 1:
        # The hand-off doubles each t, so the split must be written out in whole layers.
        counts_ends = layout.counts_embedding or layout.counts_loss
        if counts_ends and preflight.layout_is_valid(model, layout):
            sizes = preflight.chunk_sizes(model, layout)
            layout = layout._replace(
                chunks=preflight.layout_string(sizes, model.mtp_num_layers or 0)
            )
            model.account_for_embedding_in_pipeline_split = False
            model.account_for_loss_in_pipeline_split = False
        model.pipeline_model_parallel_layout = layout.chunks and expand_repeats(layout.chunks)
    if config.comm_overlap.tp_comm_overlap and layout.tp > 1:
        config.comm_overlap.tp_comm_overlap = preflight.overlaps_tp(config, layout)
    config.update({"ddp.data_parallel_sharding_strategy": config.ddp.sharding_strategy})
    if model.should_pad_vocab and model.vocab_size and model.vocab_size % layout.tp:
        # Bridge's set-up clears the switch whenever a size is given.
        model.vocab_size += -model.vocab_size % (_VOCABULARY_MULTIPLE * layout.tp)
    if model.num_leading_dense_layers and not model.moe_layer_freq:
        model.moe_layer_freq = [int("experts" in layer) for layer in model.layers]
    if config.logger.wandb_project:
        config.logger.wandb_exp_name = config.logger.wandb_exp_name or f"{model.name} {config.task}"
    config.passthrough = router_settings(config) | config.passthrough
    derived = [name for kind in model.kind_records.values() for name in kind.derived_by_engine]
    return config.to_dict() | {
        "releases": releases,
        "derived_by_engine": ["num_layers", *derived],
        "places": {
            key: [name.copy_to or name.move_to, bool(name.move_to)]
            for key, name in NAMES.items()
            if name.copy_to or name.move_to
        },
    }


def router_settings(config: ConfigContainer) -> dict[str, float]:
    """Fine-tuning leaves the balance of a trained router alone, unless a pass-through says how.

    An adapter could not hold a bias that has moved. And padding, which can be most of a batch,
    would count towards both the bias and the balancing loss.
    """
    dataset, model = config.dataset, config.model
    if not (model.has_experts and dataset.is_users_own and config.task != "pretrain"):
        return {}
    settings = {"model.moe_router_bias_update_rate": 0.0}
    # Under a loss by token, the engine scales this loss by all tokens over the learnt ones.
    return settings | ({"model.moe_aux_loss_coeff": 0.0} if model.calculate_per_token_loss else {})


def weights_need(config: ConfigContainer, *, is_trusted: bool) -> dict[str, Any]:
    """What Hugging Face weights must be like for this model, beyond their shape."""
    import perf_recipes_preflight as preflight

    known = preflight.architecture_of(config) or Architecture("", "")
    return {
        "model_type": config.model.hf_config.get("model_type"),
        "is_trusted": is_trusted,
        "quantized": dict(known.quantized_weights),
        "prediction_layers": config.model.mtp_num_layers,
        "values": {**known.assumes, **known.converts},
    }


def exported_values(config: ConfigContainer) -> dict[str, Any]:
    """The Hugging Face config of the model as it is trained."""
    import perf_recipes_preflight as preflight
    from perf_recipes_megatron.in_job.handoff import hf_values

    model, known = config.model.to_dict(), preflight.architecture_of(config)
    if pattern := config.model.hybrid_layer_pattern:
        model["hybrid_layer_pattern"] = preflight.main_pattern(pattern).replace("|", "")
    values: dict[str, Any] = hf_values(model) | {"_name_or_path": ""}
    for key, field in known.exports.items() if known else ():
        values |= {key: model[field]} if model[field] else {}
    text = values.get("text_config", values)
    text["vocab_size"] = config.vocab_size
    for name, kind in config.model.kind_records.items():
        if kind.write_hf and name in config.model.kinds:
            section = values[kind.hf_section] if kind.hf_section else text
            section.update(kind.write_hf(config.model))
    return values


def hf_shape(config: ConfigContainer) -> dict[str, Any]:
    """What trained weights must agree with, by Hugging Face key."""
    model = config.model
    shape: dict[str, Any] = {
        key: getattr(model, field)
        for kind in model.kind_records.values()
        for key, field in kind.hf_keys.items()
        if kind.name in model.kinds and not kind.hf_section and "router" not in field
    }
    if "attention" in model.kinds:
        shape["head_dim"] = model.head_size
    return shape | {
        "architectures": model.hf_config.get("architectures"),
        "num_hidden_layers": model.num_layers,
        "hidden_size": model.hidden_size,
        "vocab_size": config.vocab_size,
        "tie_word_embeddings": model.share_embeddings_and_output_weights,
        "hybrid_override_pattern": model.hybrid_layer_pattern
        and model.hybrid_layer_pattern.partition("/")[0].replace("|", ""),
        "vision_config.depth": model.vision_num_layers,
        "vision_config.hidden_size": model.vision_hidden_size,
    }


def _under_each_release(config: ConfigContainer) -> dict[str, Any]:
    """What holds under one release but not under all, for a job that finds itself in another."""
    import perf_recipes_preflight as preflight

    layout, records, problems = preflight.Layout.of(config), {}, {}
    for name, release in preflight.RELEASES.items():
        moved = config.copy()
        moved.cluster.engine = name
        problems[name] = preflight.check(moved)
        settings = release.added_settings(moved)
        if config.comm_overlap.tp_comm_overlap and layout.tp > 1:
            settings["comm_overlap.tp_comm_overlap"] = preflight.overlaps_tp(moved, layout)
        records[name] = {"versions": list(release.bridge_versions), "settings": settings}
    for name, found in problems.items():
        own = [p for p in found if not all(p in others for others in problems.values())]
        records[name] |= {
            "errors": [str(problem) for problem in own if problem.is_error],
            "warnings": [str(problem) for problem in own if not problem.is_error],
        }
    return records
