"""Building Bridge's model config from the Hugging Face values and our fields."""

import contextlib
import functools
import itertools
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import handoff_fields
else:
    import handoff_fields

Settings = dict[str, Any]
HandoffError = handoff_fields.HandoffError
PLAIN_MODEL_TYPE = "megatron"

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
# Model fields that describe the model to perf-recipes, and are no setting of the engine.
DESCRIPTIVE = (
    "hf_model_id", "hf_config", "forward_step", "positions_per_layer", "supports_virtual_stages",
    "forces_sequence_parallel", "layer_kinds", "num_leading_dense_layers", "not_imported",
)  # fmt: skip
# Model fields whose None is a value. Elsewhere None leaves the engine's own.
_NULLABLE = ("vocab_size", "offload_modules", "moe_flex_dispatcher_backend")
# Parts that a model lacks when these are None, whatever Transformers has by default.
_PARTS = ("moe_shared_expert_intermediate_size", "moe_latent_size", "mtp_num_layers")
_OF_WINDOWS = ("window_size", "window_attn_skip_freq")
_OF_EXPERTS = (
    "num_moe_experts", "moe_ffn_hidden_size", "moe_router_num_groups", "moe_router_group_topk",
)  # fmt: skip
# Transformers' own values. Some releases leave out those that a config does not state.
_YARN = {"yarn_beta_fast": 32.0, "yarn_beta_slow": 1.0, "yarn_correction_range_round_to_int": True}


def hf_values(model: Settings) -> Settings:
    """The model's Hugging Face config, with each `${field}` filled in."""

    def resolve(values: Settings) -> Settings:
        resolved = {}
        for key, value in values.items():
            if isinstance(value, str) and (match := _PLACEHOLDER.fullmatch(value)):
                if match[1] not in model:
                    raise HandoffError(f"model.hf_config.{key} names no model field: {value}")
                if model[match[1]] is not None:
                    resolved[key] = model[match[1]]
            else:
                resolved[key] = plain(value)
        return resolved

    def plain(value: Any) -> Any:
        if isinstance(value, dict):  # Transformers writes infinity as {"__float__": "Infinity"}.
            return float(value["__float__"]) if "__float__" in value else resolve(value)
        return [plain(item) for item in value] if isinstance(value, list) else value

    return resolve(model["hf_config"])


def build(settings: Settings, derived: list[str]) -> Any:
    """Build Bridge's model from the Hugging Face values, and then set our fields on it.

    Bridge makes lists by layer from the fields in `derived`, so those go in only with hf_config.
    """
    values = hf_values(settings)
    is_plain = values.get("model_type") == PLAIN_MODEL_TYPE
    model = _plain_model(values, settings) if is_plain else _baseline_model(values)
    in_hf_config = set(_PLACEHOLDER.findall(str(settings["hf_config"])))
    fields = {
        name: value
        for name, value in settings.items()
        if name not in DESCRIPTIVE
        and not (name in in_hf_config and (name in derived or not hasattr(model, name)))
    }
    # Not every release counts a layer's two parts apart, so the built model has the last word.
    positions = settings["positions_per_layer"] if model.num_layers > settings["num_layers"] else 1
    for name in ("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage"):
        fields[name] = fields[name] and fields[name] * positions
    if fields["recompute_num_layers"]:
        fields["recompute_num_layers"] *= positions
    if layout := fields["pipeline_model_parallel_layout"]:
        fields["pipeline_model_parallel_layout"] = layout.replace("t", "t" * positions)
    if fields["quant_recipe"]:
        fields["quant_recipe"] = _quant_recipe(fields["quant_recipe"])
    if fields["moe_paged_stash"]:  # The engine reads this list without testing it for None.
        fields["offload_modules"] = fields["offload_modules"] or []
    if settings["hf_model_id"] and hasattr(model, "extra_checkpoint_metadata"):
        model.extra_checkpoint_metadata = {"hf_model_id": settings["hf_model_id"]}
    if "hf_model_id" in handoff_fields.field_names(model):
        fields["hf_model_id"] = settings["hf_model_id"]
    # A model that leaves this out of its constructor takes no backend by name.
    is_preset = "attention_backend" not in handoff_fields.field_names(model)
    if fields["attention_backend"] == "auto" or (fields["attention_backend"] and is_preset):
        from megatron.core.transformer.enums import AttnBackend

        model.attention_backend = AttnBackend[fields.pop("attention_backend")]
    if not fields["mtp_num_layers"]:  # With a pattern, the engine would build one depth anyway.
        fields["mtp_hybrid_override_pattern"] = fields["mtp_use_repeated_layer"] = None
    # Left out of the Hugging Face values, a null would become that library's default.
    for name in (*_NULLABLE, *(name for name in in_hf_config if settings[name] is None)):
        if name not in fields:
            raise HandoffError(f"model.{name} cannot be null: this architecture is built on it")
        setattr(model, name, fields[name])
    windows = [name for name in _OF_WINDOWS if name in settings]
    for name in (*_PARTS, *windows, *(() if settings["num_moe_experts"] else _OF_EXPERTS)):
        if settings[name] is None and getattr(model, name, None):
            setattr(model, name, None)
    if hasattr(model, "interleaved_attn_pattern"):
        _set_interleaved_windows(model, fields)
    if hasattr(getattr(model, "vision_projector_config", None), "patch_dim"):
        _fit_projector_to_tower(model)
    if model.position_embedding_type == "yarn":
        fields |= {name: v for name, v in _YARN.items() if getattr(model, name, v) is None}
    return handoff_fields.fill("model", model, fields)


def _set_interleaved_windows(model: Any, fields: Settings) -> None:
    """This model counts its window in tokens, and would keep its own pattern of layers."""
    window, every = (fields.pop(name, None) for name in _OF_WINDOWS)
    if not window or isinstance(every, list):
        raise HandoffError("this model needs model.window_size, and no list of layers for it")
    model.window_size = window[0] + 1
    model.interleaved_attn_pattern = (every - 1 if every else model.num_layers, 1)


def _fit_projector_to_tower(model: Any) -> None:
    """Bridge takes these from one published model, whatever the config says."""
    projector, tower = model.vision_projector_config, model.vision_config
    projector.image_size, projector.patch_dim = tower.image_size, tower.patch_size
    projector.tokens_per_image = model.mm_tokens_per_image
    projector.layernorm_epsilon = tower.layer_norm_eps


def mark_pattern(model: Any, chunks: list[int], layout: str | None) -> None:
    """Put the pipeline's split into a pattern that has two letters for each layer."""
    if not (letters := getattr(model, "hybrid_layer_pattern", None)):
        return  # This release builds the model from whole layers.
    bounds = itertools.pairwise(itertools.accumulate(chunks, initial=0))
    model.hybrid_layer_pattern = "|".join(letters[2 * start : 2 * stop] for start, stop in bounds)
    model.pipeline_model_parallel_layout = layout and layout.replace("t", "tt")
    model.num_layers_in_first_pipeline_stage = model.num_layers_in_last_pipeline_stage = None
    if model.recompute_method == "uniform" and model.recompute_num_layers == 2:
        model.recompute_num_layers = 1  # As in Bridge's recipes, which recompute part by part.
    if not model.mtp_num_layers:
        model.mtp_hybrid_override_pattern = None


def _baseline_model(values: Settings) -> Any:
    import transformers
    from megatron.bridge import AutoBridge
    from megatron.bridge.models.conversion import model_bridge

    model_type = values.pop("model_type", None)
    try:
        bridge = AutoBridge.from_hf_config(transformers.AutoConfig.for_model(model_type, **values))
    except Exception as error:  # Transformers and Bridge raise many kinds.
        cause = str(error).strip()[:400]
        raise HandoffError(f"the engine cannot build a {model_type} model: {cause}") from error
    # Releases without this error build every model through a provider.
    if unsupported := getattr(model_bridge, "ModelConfigNotSupportedError", None):
        with contextlib.suppress(unsupported):
            return bridge.get_model_config()
    return bridge.to_megatron_provider(load_weights=False)


def _plain_model(values: Settings, settings: Settings) -> Any:
    """Build a model that Transformers has no class for. `values` are the engine's own settings."""
    import torch
    from megatron.bridge.models.gpt_provider import GPTModelProvider
    from megatron.bridge.models.hybrid.hybrid_provider import HybridModelProvider
    from megatron.core import activations
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec

    shape = {name: settings[name] for name in ("num_layers", "hidden_size", "num_attention_heads")}
    model = (HybridModelProvider if settings["hybrid_layer_pattern"] else GPTModelProvider)(**shape)
    model.is_hybrid_model = bool(settings["hybrid_layer_pattern"])
    if settings["num_moe_experts"] and not model.is_hybrid_model:
        # The usual spec would put experts in every layer.
        spec = functools.partial(get_gpt_decoder_block_spec, use_transformer_engine=True)
        model.transformer_layer_spec = spec
    name = values.pop("activation_func", "silu")
    model.activation_func = getattr(activations, name, None) or getattr(torch.nn.functional, name)
    known = handoff_fields.field_names(model)
    return handoff_fields.fill(
        "model", model, {key: value for key, value in values.items() if key in known}
    )


def _quant_recipe(formats: dict[str, str]) -> Any:
    from megatron.core.quantization.quant_config import GlobMatcher, RecipeConfig

    recipes = {"bf16": {}, "mxfp8": {"fp8_quantization_recipe": "mxfp8"}}
    return RecipeConfig(
        [GlobMatcher(pattern, name) for pattern, name in formats.items()],
        {
            name: {"transformer_engine_config_type": "TEQuantizationParams", "training_recipe": how}
            for name, how in recipes.items()
        },
    )
