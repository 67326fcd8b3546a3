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
    """Return the time that a transfer adds when it overlaps `cover_seconds` of compute.

    Even a transfer that is wholly hidden costs `least_share` of its time, since it uses SMs.
    """
    return larger(seconds * least_share, seconds - cover_seconds)


def picked(value: Value, places: Value) -> Value:
    """Return the entries at `places` on the last axis. A single value stands for every entry."""
    is_one = not isinstance(value, np.ndarray) or value.shape[-1] == 1
    return value if is_one else value.take(places, axis=-1)


def distinct_keys(keys: Value) -> tuple[Value, Value]:
    """Return what `np.unique(keys, return_inverse=True)` does, faster, for small whole numbers."""
    counts = np.bincount(keys)
    present = np.flatnonzero(counts)
    place_of_key = np.empty_like(counts)
    place_of_key[present] = np.arange(len(present))
    return present, place_of_key[keys]


def combined_key(*columns: Value) -> Value:
    """Return one whole number for each row, which is equal where all the columns are."""
    key = np.asarray(columns[0], dtype=int)
    for column in columns[1:]:
        key = key * (int(np.max(column)) + 1) + column
    return key


def example_rows(keys: Value) -> tuple[Value, Value]:
    """Return a row that has each distinct key, and for each row the number of its key."""
    distinct, number = distinct_keys(keys)
    example = np.empty(len(distinct), dtype=int)
    example[number] = np.arange(len(keys))
    return example, number
