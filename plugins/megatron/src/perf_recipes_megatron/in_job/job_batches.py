"""Fitting the batch to small data, so that a run has enough steps to learn from it.

`launch` does this if it can see the data. Otherwise the job does, with the same result.
"""

import math
from typing import Any

STEPS_AN_EPOCH = 50
_CHARACTERS_A_TOKEN = 4


def rows_that_suffice(settings: dict[str, Any]) -> int:
    """Return how many rows keep the batch as it is, even if each has only 16 tokens."""
    is_packed = settings["dataset"]["enable_offline_packing"]
    rows_a_sample = max(1, settings["model"]["seq_length"] // 16) if is_packed else 1
    return int(2 * STEPS_AN_EPOCH * settings["train"]["global_batch_size"] * rows_a_sample)


def samples(settings: dict[str, Any], rows: int, characters: int) -> int:
    """Estimate the samples in an epoch. With packing, a sample is a pack."""
    if not settings["dataset"]["enable_offline_packing"]:
        return rows
    return min(rows, math.ceil(characters / _CHARACTERS_A_TOKEN / settings["model"]["seq_length"]))


def changes(
    settings: dict[str, Any], limits: dict[str, Any], rows: int, characters: int
) -> dict[str, Any]:
    """Return the settings to change, by dotted key.

    In `limits`, the global batch must be a multiple of `step`, and `lengths_may_vary` says whether
    the layout can take samples of different lengths.
    """
    batch, step = settings["train"]["global_batch_size"], limits["step"]
    count = samples(settings, rows, characters)
    found: dict[str, Any] = {}
    if count < STEPS_AN_EPOCH * step and settings["dataset"]["enable_offline_packing"]:
        count = rows  # Even the smallest batch of packs would leave too few steps.
        found = {"dataset.enable_offline_packing": False, "dataset.pad_cu_seqlens": None}
    is_unpacked = found or not settings["dataset"]["enable_offline_packing"]
    if is_unpacked and limits["lengths_may_vary"] and settings["dataset"]["pad_to_max_length"]:
        found["dataset.pad_to_max_length"] = False
    largest = count // STEPS_AN_EPOCH
    fitting = max(step, largest - largest % step)
    if fitting < batch:
        found["train.global_batch_size"] = fitting
    return found


def describe(found: dict[str, Any]) -> str:
    listed = " ".join(f"{key}={str(v).lower()}" for key, v in found.items() if v is not None)
    return (
        f"To suit the size of the data, the run has {listed}. A train.global_batch_size that you "
        "give is kept."
    )
