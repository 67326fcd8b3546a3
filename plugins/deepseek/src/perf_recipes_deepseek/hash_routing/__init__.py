"""Hash routing: in the first layers, a table of token ids chooses the experts."""

from typing import Any, cast

from perf_recipes import LayerKind, Model, Natural

NAME = "hash_routing"


class HashRouting:
    moe_num_hash_layers: Natural = 0


def settings_of(model: Model) -> HashRouting:
    return cast(HashRouting, model)


def _places(model: Any) -> list[bool]:
    return [number < model.moe_num_hash_layers for number in range(model.num_layers)]


KIND = LayerKind(
    NAME,
    HashRouting,
    describe=lambda model: f"hash routing in {sum(_places(model))} layers",
    hf_keys={"num_hash_layers": "moe_num_hash_layers"},
    places=_places,
    in_prediction_layers=False,
    needs_previous_layer=_places,  # Only the first chunk has the token ids.
)
