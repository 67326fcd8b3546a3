"""Rewriting a model's settings as a config states them: briefly, and as its model card counts."""

from typing import Any

Values = dict[str, Any]
"""The model's settings, by the engine's names."""

_LAYER_COUNTS = (
    "num_layers",
    "num_layers_in_first_pipeline_stage",
    "num_layers_in_last_pipeline_stage",
    "recompute_num_layers",
)


def count_as_model_card(values: Values) -> None:
    """Shorten what Bridge has spelt out, and count a layer's two parts as one layer."""
    pattern = values.get("hybrid_layer_pattern")
    if pattern:
        values["hybrid_layer_pattern"], *prediction_patterns = str(pattern).split("/")
        if prediction_patterns:
            values["mtp_hybrid_override_pattern"] = prediction_patterns[0]
            values["mtp_num_layers"] = len(prediction_patterns)
        if values.get("vision_config"):
            _join_pairs(values)
    values["mtp_num_layers"] = values.get("mtp_num_layers") or None
    pattern_lacks_experts = pattern and "E" not in str(pattern)
    if not values.get("num_moe_experts") or pattern_lacks_experts:
        _drop_expert_settings(values)
    if values.get("tensor_parallel_num_weight_shards") == values.get("tensor_model_parallel_size"):
        values["tensor_parallel_num_weight_shards"] = None
    _shorten_expert_layers(values)
    _shorten_linear_attention_layers(values)


def _join_pairs(values: Values) -> None:
    """Bridge builds some vision models with a position for attention and one for the MLP."""
    values["hybrid_layer_pattern"] = values["mtp_hybrid_override_pattern"] = None
    for name in _LAYER_COUNTS:
        if isinstance(values.get(name), int):
            values[name] //= 2
    for name, position in (("linear_attention_freq", 0), ("moe_layer_freq", 1)):
        if isinstance(values.get(name), list):
            values[name] = values[name][position::2]
    if isinstance(layout := values.get("pipeline_model_parallel_layout"), str):
        values["pipeline_model_parallel_layout"] = layout.replace("tt", "t")


def _drop_expert_settings(values: Values) -> None:
    for name in [name for name in values if name.startswith(("moe_", "num_moe_"))]:
        del values[name]
    values["expert_tensor_parallel_size"] = None
    values.pop("expert_tensor_parallel_num_weight_shards", None)


def _shorten_expert_layers(values: Values) -> None:
    """A list of dense layers and then expert layers becomes the number of the dense ones."""
    layers = values.get("moe_layer_freq")
    is_whole_list = isinstance(layers, list) and len(layers) == values["num_layers"]
    if layers and is_whole_list and layers == sorted(layers):
        if 0 in layers:
            values["num_leading_dense_layers"] = layers.count(0)
        layers = None
    values["moe_layer_freq"] = None if layers == 1 else layers


def _shorten_linear_attention_layers(values: Values) -> None:
    """A list in which every nth layer has full attention becomes that n."""
    layers = values.get("linear_attention_freq")
    if isinstance(layers, list) and 0 in layers:
        period = layers.index(0) + 1
        regular = [0 if number % period == 0 else 1 for number in range(1, len(layers) + 1)]
        if layers == regular:
            values["linear_attention_freq"] = period
