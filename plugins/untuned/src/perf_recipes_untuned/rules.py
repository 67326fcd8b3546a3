"""What the engine's own code for these architectures cannot do."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_preflight import (
    Finding,
    LayerRules,
    Layout,
    Problem,
    error,
    layout_error,
    release_of,
    rope_of,
)
from perf_recipes_untuned import kinds, models


@layout_error
def projection_norm_split(model: Model, layout: Layout) -> Finding | None:
    """A QK norm over all heads needs TP=1."""
    if layout.tp == 1:
        return None
    # OLMoE's norm keeps its whole width. MiniMax's sums over ranks in the forward pass alone.
    return Finding(
        f"under TP={layout.tp}, the engine's QK norms over all heads fail or learn wrongly.",
        vary=["tp"],
    )


@error
def projection_norm_keys(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine builds OLMoE's norm of the keys as wide as that of the queries."""
    model = cfg.model
    heads, groups = model.num_attention_heads, model.num_query_groups
    if model.hf_config.get("model_type") != models.OLMOE.model_type or groups in (None, heads):
        return None
    return Finding(
        f"the engine builds OLMoE only with a key for each of its {heads} heads, not {groups}.",
        advice=f"to pretrain from scratch, set model.num_query_groups={heads}",
    )


@error
def gemma_windows(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine builds Gemma with a window, and with layers that lack it at even intervals."""
    model = cfg.model
    if not getattr(model, "window_size", None):
        return Finding("the engine builds Gemma with a window.", advice="set model.window_size")
    if not isinstance(getattr(model, "window_attn_skip_freq", None), list):
        return None
    return Finding(
        "the engine takes no list of Gemma's layers with a window, only how often one has none.",
        advice="to pretrain from scratch, set model.window_attn_skip_freq to a number",
    )


@error
def gemma_weights(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The engine builds and converts Gemma only with tied embeddings, and without biases."""
    if cfg.model.share_embeddings_and_output_weights is False:
        message = "the engine neither loads nor exports a Gemma's own output layer."
        return Finding(message, advice="only a model with tied embeddings can be trained")
    if cfg.model.add_bias_linear:
        message = "the engine cannot put Gemma's norms after a bias."
        return Finding(message, {"model.add_bias_linear": False})
    return None


@error
def gemma_fusions(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """No fused kernel has Gemma's GELU, and the op fuser's adapters would skip its norms."""
    switches = ("bias_activation_fusion", "use_transformer_engine_op_fuser")
    if not (keys := [f"model.{name}" for name in switches if getattr(cfg.model, name)]):
        return None
    message = f"Gemma's layers do not work with {' or '.join(keys)}."
    return Finding(message, dict.fromkeys(keys, False))


@layout_error
def image_mask_split(model: Model, layout: Layout) -> Finding | None:
    """Attention with a mask for images needs CP=1."""
    if layout.cp == 1:
        return None
    return Finding(f"CP={layout.cp} cannot split the mask for images.", vary=["cp"])


@error
def image_mask_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With a mask for images, attention is cuDNN's, and not in FP8."""
    changes: dict[str, object] = {}
    if cfg.model.attention_backend not in (None, "auto", "fused"):
        changes["model.attention_backend"] = "auto"
    if cfg.mixed_precision.fp8_dot_product_attention:
        changes["mixed_precision.fp8_dot_product_attention"] = False
    if not changes:
        return None
    return Finding("only cuDNN's attention in 16 bits takes the mask for images.", changes)


@error
def image_mask_graphs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The mask for images cannot be an input of a CUDA graph."""
    if cfg.model.cuda_graph_impl == "none":
        return None
    return Finding(
        "a layer gets the mask for images as a pair of tensors, which no CUDA graph takes.",
        {"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []},
    )


def mistral_problems(cfg: ConfigContainer) -> list[Problem]:
    values = cfg.model.hf_config
    if values.get("model_type") != models.MISTRAL.model_type or release_of(cfg).name != "0.6":
        return []
    if rope_of(values).get("rope_type") != "yarn":
        return []
    message = "Megatron Bridge 0.6 cannot build Mistral with YaRN."
    return [Problem("error", "engine-lacks", message, "use Bridge 0.8")]


LAYER_RULES = [
    LayerRules(
        kinds.OUTPUT_NORMS.name, lambda model: [], [gemma_windows, gemma_weights, gemma_fusions]
    ),
    LayerRules(
        kinds.PROJECTION_NORMS.name, lambda model: [], [projection_norm_split, projection_norm_keys]
    ),
    LayerRules(
        kinds.IMAGE_MASK.name,
        lambda model: [],
        [image_mask_split, image_mask_kernel, image_mask_graphs],
    ),
]
