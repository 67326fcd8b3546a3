"""The hooks. Every lookup imports this module, so each hook imports what it needs."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer, LayerKind, Model, hookimpl, tuning


@hookimpl
def perf_recipes_architectures() -> list[Architecture]:
    from perf_recipes_untuned import gemma, models

    return [models.MISTRAL, models.MINIMAX_M2, models.OLMOE, gemma.TEXT, gemma.WITH_TOWER]


@hookimpl
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    from perf_recipes_untuned import gemma, models

    readers = [
        (models.MISTRAL, models.mistral),
        (models.MINIMAX_M2, models.minimax_m2),
        (models.OLMOE, models.olmoe),
        (gemma.TEXT, gemma.text_model),
        (gemma.WITH_TOWER, gemma.model_with_tower),
    ]
    names = (hf_config.get("architectures"), hf_config.get("model_type"))
    for architecture, read in readers:
        if names == ([architecture.name], architecture.model_type):
            # Transformers has a class of its own for each of these.
            values = {key: value for key, value in hf_config.items() if key != "auto_map"}
            return _benchmark(read(values))
    return None


def _benchmark(model: Model) -> ConfigContainer:
    from perf_recipes_untuned import gemma

    cfg = tuning.benchmark(model, 8, "h100", "bf16")
    cfg.train.global_batch_size = 64
    model.apply_rope_fusion = not model.has_vision
    model.bias_activation_fusion = "output_norms" not in model.kinds  # No kernel has Gemma's GELU.
    if model.has_experts:
        tuning.use_hybridep(cfg, sms=32)
    if model.has_vision:
        cfg.dataset = gemma.mock_images()
    # A step without images gives the tower no gradients, which an overlap would wait for.
    tuning.overlap_data_parallel(cfg, not model.has_vision)
    return cfg


@hookimpl
def perf_recipes_layer_kinds() -> list[LayerKind]:
    from perf_recipes_untuned import kinds

    return [kinds.OUTPUT_NORMS, kinds.PROJECTION_NORMS, kinds.IMAGE_MASK]


@hookimpl(optionalhook=True)
def perf_recipes_layer_rules() -> list[Any]:
    from perf_recipes_untuned import rules

    return rules.LAYER_RULES


@hookimpl(optionalhook=True)
def perf_recipes_layer_costs() -> list[Any]:
    from perf_recipes_untuned import cost

    return cost.LAYER_COSTS


@hookimpl(optionalhook=True)
def perf_recipes_check(config: ConfigContainer) -> list[Any]:
    from perf_recipes_untuned import rules

    return rules.mistral_problems(config)
