"""A vision tower, which turns images into tokens before the first layer."""

from typing import Any, Literal

from perf_recipes.config.declaring import Settings
from perf_recipes.config.values import Count, Layers
from perf_recipes.kinds.record import LayerKind


class Vision(Settings):
    vision_num_layers: Layers | None = None
    vision_hidden_size: Count | None = None
    vision_ffn_hidden_size: Count | None = None
    vision_num_attention_heads: Count | None = None
    freeze_language_model: bool | None = None
    freeze_vision_model: bool | None = None
    vision_cuda_graph_impl: Literal["none", "transformer_engine"] | None = None
    vision_cuda_graph_scope: list[Literal["attn", "mlp"]] | None = None
    max_vision_cuda_graph_seq_length: Count | None = None


def _read_hf(values: dict[str, Any]) -> dict[str, Any]:
    if "image_size" not in values:  # Such a tower has a projection outside it.
        values["out_hidden_size"] = "${hidden_size}"  # The tower's output is the layers' input.
    return {}


KIND = LayerKind(
    "vision",
    Vision,
    describe=lambda model: "vision tower",
    hf_section="vision_config",
    hf_keys={
        "depth": "vision_num_layers",
        "num_hidden_layers": "vision_num_layers",
        "hidden_size": "vision_hidden_size",
        "intermediate_size": "vision_ffn_hidden_size",
        "num_heads": "vision_num_attention_heads",
        "num_attention_heads": "vision_num_attention_heads",
    },
    read_hf=_read_hf,
    precedes_layers=lambda model: model.vision_num_layers is not None,
)
