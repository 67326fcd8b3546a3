"""Every formula of the cost model takes numbers or arrays of them.

`estimate` gives it one layout, `plan` thousands along the last axis, and the fit many sets of
constants along the first. These helpers keep single numbers plain, which is ten times as fast.
"""

from typing import Any

import numpy as np

Value = Any
"""A number, or an array of them."""


def where(condition: Value, chosen: Value, other: Value) -> Value:
    if isinstance(condition, np.ndarray):
        return np.where(condition, chosen, other)
    return chosen if condition else other


def larger(first: Value, second: Value) -> Value:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.maximum(first, second)
    return max(first, second)


def smaller(first: Value, second: Value) -> Value:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.minimum(first, second)
    return min(first, second)


def exposed(seconds: Value, cover_seconds: Value, least_share: Value) -> Value:
    """What is left of a transfer that runs beside compute. Even hidden, it takes SMs from that."""
    return larger(seconds * least_share, seconds - cover_seconds)


def picked(value: Value, places: Value) -> Value:
    """The entries of the last axis. A value that has none to choose among stands for all."""
    is_one = not isinstance(value, np.ndarray) or value.shape[-1] == 1
    return value if is_one else value.take(places, axis=-1)


def distinct_keys(keys: Value) -> tuple[Value, Value]:
    """As `np.unique` with its inverse, for small whole numbers, without sorting."""
    present = np.flatnonzero(counts := np.bincount(keys))
    counts[present] = np.arange(len(present))
    return present, counts[keys]
