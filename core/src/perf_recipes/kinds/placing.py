"""Working out which kinds each layer of a model is made of."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from perf_recipes.errors import blaming
from perf_recipes.kinds.built_in import BASE_LAYER
from perf_recipes.kinds.record import LayerKind

Layer = tuple[str, ...]
"""The kinds of a layer's parts, in order."""


class _Placement(NamedTuple):
    kind: str
    replaces: str | None
    in_layer: tuple[bool, ...]
    """Whether each layer has the kind. It repeats over the layers."""


def place_kinds(model: Any, kinds: Iterable[LayerKind]) -> tuple[Layer, ...]:
    """Return the layers of a model that has no hybrid pattern."""
    placements = []
    for kind in kinds:
        if kind.places:
            with blaming(f"places of {kind.name}"):
                in_layer = tuple(map(bool, kind.places(model) or ()))
            if in_layer:
                placements.append(_Placement(kind.name, kind.replaces, in_layer))
    return _layers(model.num_layers, tuple(placements))


@functools.lru_cache(maxsize=256)
def _layers(count: int, placements: tuple[_Placement, ...]) -> tuple[Layer, ...]:
    layers = [list(BASE_LAYER) for _ in range(count)]
    for kind, replaced, in_layer in placements:
        for number, layer in enumerate(layers):
            if not in_layer[number % len(in_layer)]:
                continue
            if replaced is None:
                layer.append(kind)
            elif replaced in layer:
                layer[layer.index(replaced)] = kind
    return tuple(map(tuple, layers))
