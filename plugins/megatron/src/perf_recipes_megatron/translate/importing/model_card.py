"""Rewriting a model's settings as a config states them: briefly, and as its model card counts."""

import math
from typing import Any

from perf_recipes import known_kinds
from perf_recipes_preflight import layout_string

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
        elif isinstance(values.get("linear_attention_freq"), list):
            _join_pairs(values)
            values["positions_per_layer"] = 2
        elif _has_pairs_of_other_kinds(values["hybrid_layer_pattern"]):
            _join_marked_pairs(values)
    values["mtp_num_layers"] = values.get("mtp_num_layers") or None
    pattern_lacks_experts = pattern and "E" not in str(pattern)
    if not values.get("num_moe_experts") or pattern_lacks_experts:
        _drop_expert_settings(values)
    if values.get("tensor_parallel_num_weight_shards") == values.get("tensor_model_parallel_size"):
        values["tensor_parallel_num_weight_shards"] = None
    _respell_interleaved_windows(values)
    _shorten_expert_layers(values)
    _shorten_linear_attention_layers(values)


def _join_pairs(values: Values) -> None:
    """Bridge builds some models with a position for attention and one for the MLP."""
    values["hybrid_layer_pattern"] = values["mtp_hybrid_override_pattern"] = None
    for name in _LAYER_COUNTS:
        if isinstance(values.get(name), int):
            values[name] = math.ceil(values[name] / 2)
    for name, position in (("linear_attention_freq", 0), ("moe_layer_freq", 1)):
        if isinstance(values.get(name), list):
            values[name] = values[name][position::2]
    if isinstance(layout := values.get("pipeline_model_parallel_layout"), str):
        values["pipeline_model_parallel_layout"] = layout.replace("tt", "t")


def _has_pairs_of_other_kinds(pattern: str) -> bool:
    """Whether each layer is a letter that no kind of ours has, and then the MLP or the experts."""
    letters = pattern.replace("|", "")
    known = {kind.letter for kind in known_kinds().values()}
    is_paired = len(letters) % 2 == 0 and set(letters[1::2]) <= {"-", "E"}
    return is_paired and known.isdisjoint(letters[::2])


def _join_marked_pairs(values: Values) -> None:
    """The pattern holds the pipeline's split, and lists have an entry for each of its letters."""
    pattern, depths = values["hybrid_layer_pattern"], values.get("mtp_num_layers") or 0
    letters = pattern.replace("|", "")
    for name, value in values.items():
        if isinstance(value, list) and len(value) == len(letters) + 2 * depths:
            values[name] = value[::2]
    values["moe_layer_freq"] = [int(letter == "E") for letter in letters]
    _join_pairs(values)
    sizes = [len(chunk) // 2 for chunk in pattern.split("|")]
    values["pipeline_model_parallel_layout"] = layout_string(sizes, depths) if sizes[1:] else None


def _respell_interleaved_windows(values: Values) -> None:
    """One of Bridge's models counts its window in tokens, and its layers with and without one."""
    match values.get("window_size"), values.get("interleaved_attn_pattern"):
        case int(tokens), [int(windowed), 1]:
            del values["interleaved_attn_pattern"]
            values |= {"window_size": [tokens - 1, 0], "window_attn_skip_freq": windowed + 1}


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
