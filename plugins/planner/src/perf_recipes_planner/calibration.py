"""Correcting estimates with a cluster's measured runs, by a factor for each part of a step."""

import math
import os
import statistics
from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError, convert, read_mapping, to_json, write_whole
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import relative_doubt
from perf_recipes_preflight import Layout, require_no_errors

FORMAT_VERSION = 1
# How far clusters differ from the model, in logarithms: overall, in each part of a step, and for
# each trait of a run. Whatever the runs do not show stays near no difference.
_SPREAD_OF_ALL = 0.05
_SPREAD_OF_A_TRAIT = 0.02
_SPREAD_OF_PARTS = {
    "compute": 0.07,
    "host": 0.35,
    "tp": 0.3,
    "cp": 0.3,
    "ep": 0.3,
    "dp": 0.3,
    "pp": 0.3,
}
_PART_OF = {name: name if name in _SPREAD_OF_PARTS else "compute" for name in StepTime._fields}
_RUN_NOISE = 0.015
_MOST_FACTOR = 2.5
"""A run counts as at most this many times slower, or faster, than its estimate."""
_OUTLIER_FACTOR = 1.8
"""A run is left out if its error is this many times the median run's."""
_ROUNDS = 8


@attrs.frozen(kw_only=True)
class Calibration:
    """Corrections for `estimate` and `plan`. They apply only to the GPU types of their runs."""

    gpus: tuple[str, ...]
    runs: int
    factors: Mapping[str, float] = attrs.field(hash=False)
    """Factors on time: for the whole step, for each of its parts, and for runs with each trait."""
    outliers: tuple[int, ...] = attrs.field(default=(), eq=False)
    """The indexes of the runs that were left out, as too unlike the others."""

    def applies_to(self, config: ConfigContainer) -> bool:
        return config.cluster.gpu in self.gpus

    def corrected(self, config: ConfigContainer, time: StepTime) -> StepTime:
        if not self.applies_to(config):
            return time
        factors = self.factors
        shared = math.prod(factors.get(name, 1.0) for name in ("all", *_traits(config)))
        corrected = []
        for seconds, part in zip(time, _PART_OF.values(), strict=True):
            factor = shared * factors.get(part, 1.0)
            corrected.append(seconds * min(_MOST_FACTOR**2, max(1 / _MOST_FACTOR, factor)))
        return StepTime._make(corrected)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `--calibration` reads."""
        data = {"gpus": list(self.gpus), "runs": self.runs, "factors": dict(self.factors)}
        write_whole(path, to_json({"calibration_version": FORMAT_VERSION, **data}).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Read a file from `save`, or from `perf-recipes calibrate`."""
        data = read_mapping(path)
        try:
            if "calibration_version" not in data:
                raise RecipeError("this is no file from `perf-recipes calibrate`")
            if convert("calibration_version", int, data["calibration_version"]) > FORMAT_VERSION:
                raise RecipeError("its format is too new; upgrade perf-recipes")
            factors = convert("factors", dict[str, float], data.get("factors"))
            if not all(0.01 <= factor <= 100 for factor in factors.values()):
                raise RecipeError("its factors must be from 0.01 to 100")
            gpus = convert("gpus", list[str], data.get("gpus"))
            runs = convert("runs", int, data.get("runs"))
        except RecipeError as error:
            raise RecipeError(f"{path}: {error}") from None
        return cls(gpus=tuple(gpu.strip().lower() for gpu in gpus), runs=runs, factors=factors)


def calibrate(runs: Iterable[tuple[ConfigContainer, float]]) -> Calibration:
    """Return a Calibration from configs, each paired with its measured tokens/s per GPU."""
    timed = []
    for config, speed in runs:
        if not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise RecipeError(f"a measured speed must be a number above 0, not {speed!r}")
        require_no_errors(config, "a config with errors teaches nothing")
        layout = Layout.of(config)
        timed.append((config, CostModel(config).cost(layout).time, layout.tokens_per_gpu / speed))
    return fit_calibration(timed)


def fit_calibration(runs: list[tuple[ConfigContainer, StepTime, float]]) -> Calibration:
    """Return a Calibration from configs, each with its estimated and its measured step time."""
    if not runs:
        raise RecipeError("a calibration needs at least one measured run")
    slower = [seconds / sum(time) for _, time, seconds in runs]
    usual = statistics.median(slower)
    outliers = [
        place
        for place, factor in enumerate(slower)
        if len(runs) > 2 and not 1 / _OUTLIER_FACTOR < factor / usual < _OUTLIER_FACTOR
    ]
    kept = [place for place in range(len(runs)) if place not in outliers] or range(len(runs))
    configs = [runs[place][0] for place in kept]
    traits = dict.fromkeys((t for config in configs for t in _traits(config)), _SPREAD_OF_A_TRAIT)
    spreads = {"all": _SPREAD_OF_ALL, **_SPREAD_OF_PARTS, **traits}
    # For each run, each part of its step, and each factor: whether that factor applies.
    applies = np.array(
        [
            [
                [name in ("all", part, *_traits(config)) for name in spreads]
                for part in _PART_OF.values()
            ]
            for config in configs
        ]
    )
    shares = np.array([np.array(runs[place][1]) / sum(runs[place][1]) for place in kept])
    wanted = np.log(np.clip([slower[place] for place in kept], 1 / _MOST_FACTOR, _MOST_FACTOR))
    # The less sure the model is of a run, the less that run says about the others.
    noise = _RUN_NOISE * np.array([relative_doubt(*runs[place][:2], 0) ** 2 for place in kept])
    logs = _solve(applies * np.array(list(spreads.values())), shares, wanted, noise)
    factors = np.exp(logs * list(spreads.values())).round(4).tolist()
    return Calibration(
        gpus=tuple(sorted({config.cluster.gpu for config in configs})),
        runs=len(configs),
        factors=dict(zip(spreads, factors, strict=True)),
        outliers=tuple(place for place in range(len(runs)) if place not in kept),
    )


def _solve(effects: Value, shares: Value, wanted: Value, noise: Value) -> Value:
    """Ridge regression by Gauss-Newton, in which a run that disagrees with the rest counts less."""
    point = np.zeros(effects.shape[-1])
    point[0] = np.median(wanted) / _SPREAD_OF_ALL
    for _ in range(_ROUNDS):
        parts = shares * np.exp(effects @ point)
        misfit = (np.log(parts.sum(axis=1)) - wanted) / noise
        slopes = (
            np.einsum("rp,rpf->rf", parts / parts.sum(axis=1)[:, None], effects) / noise[:, None]
        )
        weighted = slopes / np.hypot(1, misfit / 2)[:, None]
        # Most clusters are near the model, but one that is far from it is believed.
        firmness = np.ones(len(point))
        firmness[0] = 2 / (1 + point[0] ** 2)
        normal = weighted.T @ slopes + np.diag(firmness)
        point -= np.linalg.solve(normal, weighted.T @ misfit + firmness * point)
    return point


def _traits(config: ConfigContainer) -> list[str]:
    """These words are keys in calibration files, so they must not change."""
    model = config.model
    towers = {name for name, kind in model.kind_records.items() if kind.precedes_layers}
    in_layers = model.kinds - towers
    return [
        config.cluster.gpu,
        "experts" if model.has_experts else "dense",
        config.mixed_precision.name,
        f"dispatcher {model.dispatcher}",
        f"{'+'.join(sorted(in_layers))} of width {model.hidden_size}",
        f"recompute {model.recompute_granularity}",
        f"graphs {model.cuda_graph_impl}",
    ]
