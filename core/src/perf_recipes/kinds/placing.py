"""Working out which kinds each layer of a model is made of."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from perf_recipes.errors import blaming
from perf_recipes.kinds import window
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
    placements = [
        _Placement(kind.name, kind.replaces, in_layer)
        for kind in sorted(kinds, key=_turn)
        if (in_layer := places_of(model, kind))
    ]
    return _layers(model.num_layers, tuple(placements))


def places_of(model: Any, kind: LayerKind) -> tuple[bool, ...]:
    """Return whether each layer asks for a kind. The answer repeats over the layers."""
    if kind.places is None:
        return ()
    with blaming(f"places of {kind.name}"):
        answer = kind.places(model) or ()
        if isinstance(answer, str):
            raise TypeError(f"{answer!r} is text, and not a value for each layer")
        return tuple(map(bool, answer))


def _turn(kind: LayerKind) -> int:
    """A window goes on the ordinary attention that other kinds have left."""
    if kind.replaces == window.KIND.name:
        return 2
    return 1 if kind is window.KIND else 0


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
