"""The vision tower."""

from perf_recipes import Model, hookimpl
from perf_recipes_preflight.layers.record import LayerRules, Matmul
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.pipeline import chunk_sizes
from perf_recipes_preflight.rulebook import Finding, layout_error


def matmuls(model: Model) -> list[Matmul]:
    """Those of all the tower's layers, which stay in 16 bits under any precision."""
    depth, hidden = model.vision_num_layers or 0, model.vision_hidden_size or 0
    width = model.vision_ffn_hidden_size or 4 * hidden
    if model.vision_pooled_tokens:  # These are Transformers' names, which LoRA's targets miss.
        shapes = {"qkv_proj": (hidden, 3 * hidden), "attention_out": (hidden, hidden)}
        shapes |= {"fc1": (hidden, width), "fc2": (width, hidden)}
        return [
            Matmul(name, *shape, "tokens", copies=depth, is_quantized=False)
            for name, shape in shapes.items()
        ]
    return [
        Matmul("linear_qkv", hidden, 3 * hidden, "outputs", copies=depth, is_quantized=False),
        Matmul("linear_proj", hidden, hidden, "inputs", copies=depth, is_quantized=False),
        Matmul("linear_fc1", hidden, width, "outputs", copies=depth, is_quantized=False),
        Matmul("linear_fc2", width, hidden, "inputs", copies=depth, is_quantized=False),
    ]


@layout_error
def vision_heads(model: Model, layout: Layout) -> Finding | None:
    """TP must divide the vision tower's heads and its MLP width."""
    heads, width = model.vision_num_attention_heads or 0, model.vision_ffn_hidden_size or 0
    if model.vision_pooled_tokens or not (heads % layout.tp or width % layout.tp):
        return None
    message = f"TP={layout.tp} must divide the vision tower's {heads} heads and width of {width}."
    return Finding(message, vary=["tp"])


@layout_error
def vision_stage(model: Model, layout: Layout) -> Finding | None:
    """The first stage needs a layer for each of the vision tower's deep-stack outputs."""
    if not (needed := model.vision_deepstack_outputs):
        return None
    if (layers := chunk_sizes(model, layout)[0]) >= needed or layout.virtual_stages:
        return None
    message = f"the first stage has {layers} layers, and the vision tower feeds the first {needed}."
    return Finding(message, vary=["pp", "split"])


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    rules = [vision_heads, vision_stage]
    return [LayerRules("vision", matmuls, rules, module="vision_model", lora_targets=())]
