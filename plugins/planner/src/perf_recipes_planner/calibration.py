"""A cluster's calibration: its corrections to the estimates, and the file that holds them."""

import math
import os
import statistics
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

import attrs
import numpy as np

from perf_recipes import ConfigContainer, RecipeError, convert, read_mapping, to_json, write_whole
from perf_recipes_planner.cost.arrays import larger, smaller
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.learning import Sketch, factors_by_part, labels_of, learn, left_over
from perf_recipes_planner.measurements import Measurement
from perf_recipes_preflight import Layout, require_no_errors

FORMAT_VERSION = 2
"""Version 1 has only the factors."""
_MOST_FACTOR = 2.5
"""A run counts as at most this many times slower, or faster, than its estimate."""
_OUTLIER_FACTOR = 1.8
"""A run is left out if its error is this many times the median run's."""
_NOTABLE_MISFIT = 0.2
"""Nine in ten calibrations on three published runs miss those runs by less."""
_MOST_SLOWDOWN = 1e6
_SKETCH_RANGES = {
    "num_gpus": (1, 1e9),
    "weight": (-1e5, 1e5),
    "slowdown": (1 / _MOST_SLOWDOWN, _MOST_SLOWDOWN),
    "misfit": (0, 100),
}


@attrs.frozen(kw_only=True)
class Calibration:
    """Corrections for `estimate` and `plan`. They apply only to the GPU types of their runs."""

    gpus: tuple[str, ...]
    runs: int
    factors: Mapping[str, float] = attrs.field(hash=False)
    """Factors on time: for the whole step, for each of its parts, and for runs with each label."""
    outliers: tuple[int, ...] = attrs.field(default=(), eq=False)
    """The indexes of the runs that were left out, as too unlike the others."""
    sketches: tuple[Sketch, ...] = attrs.field(default=(), repr=False)
    """What is kept of each run, to correct those like it further and to narrow their band."""
    measurements: tuple[Measurement, ...] = attrs.field(default=(), repr=False)
    """Each run's layout and speed, which `plan` takes as evidence."""

    def applies_to(self, config: ConfigContainer) -> bool:
        return config.cluster.gpu in self.gpus

    def corrected(self, config: ConfigContainer, time: StepTime) -> StepTime:
        if not self.applies_to(config):
            return time
        labels, like_runs = labels_of(config), 1.0
        if any(run.labels == labels for run in self.sketches):
            most = math.log(_MOST_FACTOR)
            log_factor = left_over(Sketch.of(config, time), self.sketches)
            like_runs = math.e ** smaller(most, larger(-most, log_factor))
        corrected = []
        for seconds, names in zip(time, factors_by_part(labels), strict=True):
            factor = like_runs * math.prod(self.factors.get(name, 1.0) for name in names)
            corrected.append(seconds * smaller(_MOST_FACTOR**2, larger(1 / _MOST_FACTOR, factor)))
        return StepTime._make(corrected)

    def remarks(self, gpu: str) -> list[str]:
        """Return a sentence on the runs of this GPU type, if the corrections do not follow them."""
        runs = [run for run in self.sketches if run.labels["gpu"] == gpu]
        furthest = max((run.slowdown for run in runs), key=lambda x: abs(math.log(x)), default=1)
        if (times := max(furthest, 1 / furthest)) > _MOST_FACTOR:
            ran, estimated = ("slower", "fast") if furthest > 1 else ("faster", "slow")
            return [
                f"A run of yours on {gpu} was {times:,.1f} times {ran} than estimated, but a "
                f"calibration counts at most {_MOST_FACTOR} times, so its speeds may be far too "
                f"{estimated}. Check that run, and that the config is the one that ran."
            ]
        if (miss := math.expm1(max((run.misfit for run in runs), default=0))) > _NOTABLE_MISFIT:
            return [
                f"The calibration's factors miss a run of yours on {gpu} by {miss:.0%}, which "
                "widens the band. If runs of one config differ so, look for a slow node."
            ]
        return []

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `--calibration` reads."""
        data = {
            "calibration_version": FORMAT_VERSION,
            "gpus": list(self.gpus),
            "runs": self.runs,
            "factors": dict(self.factors),
            "sketches": [
                attrs.asdict(one, recurse=False) | {"shares": one.shares._asdict()}
                for one in self.sketches
            ],
            "measurements": [measurement._asdict() for measurement in self.measurements],
        }
        write_whole(path, to_json(data).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        """Read a file from `save`, or from `perf-recipes calibrate`."""
        data = read_mapping(path)
        try:
            if "calibration_version" not in data:
                raise RecipeError("this is no file from `perf-recipes calibrate`")
            version = convert("calibration_version", int, data["calibration_version"])
            if version > FORMAT_VERSION:
                raise RecipeError("its format is too new; upgrade perf-recipes")
            factors = convert("factors", dict[str, float], data.get("factors"))
            if not all(0.01 <= factor <= 100 for factor in factors.values()):
                raise RecipeError("its factors must be from 0.01 to 100")
            gpus = convert("gpus", list[str], data.get("gpus"))
            runs = convert("runs", int, data.get("runs"))
            records = _records(data, "sketches", version)
            sketches = tuple(_read_sketch(record, factors) for record in records)
            measurements = tuple(map(_read_measurement, _records(data, "measurements", version)))
        except RecipeError as error:
            raise RecipeError(f"{path}: {error}") from None
        return cls(
            gpus=tuple(gpu.strip().lower() for gpu in gpus),
            runs=runs,
            factors=factors,
            sketches=sketches,
            measurements=measurements,
        )


def _records(data: Mapping[str, Any], key: str, version: int) -> list[dict[str, Any]]:
    return list(convert(key, list[dict[str, Any]], data.get(key))) if version > 1 else []


def _read_measurement(data: Mapping[str, Any]) -> Measurement:
    values = {
        name: convert(f"a measurement's {name}", kind, data.get(name))
        for name, kind in get_type_hints(Measurement).items()
    }
    for name, value in values.items():
        if type(value) in (int, float) and not 0 < value < math.inf:
            raise RecipeError(f"a measurement's {name} must be above 0")
    return Measurement(**values)


def _read_sketch(data: Mapping[str, Any], factors: Mapping[str, float]) -> Sketch:
    def read(name: str, kind: Any) -> Any:
        return convert(f"a sketch's {name}", kind, data.get(name))

    labels, shares = read("labels", dict[str, str]), read("shares", dict[str, float])
    if labels.keys() != (kinds := labels_of(ConfigContainer())).keys():
        raise RecipeError(f"a sketch's labels must be {', '.join(kinds)}")
    if unknown := [word for word in labels.values() if word not in factors]:
        raise RecipeError(f"a sketch has the label {unknown[0]!r}, which none of its factors has")
    if shares.keys() != set(StepTime._fields):
        raise RecipeError(f"a sketch's shares must be those of {', '.join(StepTime._fields)}")
    if min(shares.values()) < 0 or not math.isclose(sum(shares.values()), 1, abs_tol=0.01):
        raise RecipeError("a sketch's shares must be from 0, and add up to 1")
    sketch = Sketch(
        labels=labels,
        shares=StepTime(**shares),
        traits=tuple(read("traits", list[str])),
        network=read("network", str),
        num_gpus=read("num_gpus", int),
        weight=read("weight", float),
        slowdown=read("slowdown", float),
        misfit=read("misfit", float),
    )
    for name, (least, most) in _SKETCH_RANGES.items():
        if not least <= getattr(sketch, name) <= most:
            raise RecipeError(f"a sketch's {name} must be from {least:g} to {most:g}")
    return sketch


def calibrate(runs: Iterable[tuple[ConfigContainer, float]]) -> Calibration:
    """Return a Calibration from configs, each paired with its measured tokens/s per GPU."""
    timed, measurements = [], []
    for config, speed in runs:
        if not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise RecipeError(f"a measured speed must be a number above 0, not {speed!r}")
        require_no_errors(config, "a config with errors teaches nothing")
        layout = Layout.of(config)
        timed.append((config, CostModel(config).cost(layout).time, layout.tokens_per_gpu / speed))
        measurements.append(Measurement.of(config, float(speed), "your own run"))
    calibration = fit_calibration(timed)
    kept = (one for place, one in enumerate(measurements) if place not in calibration.outliers)
    return attrs.evolve(calibration, measurements=tuple(kept))


def fit_calibration(runs: list[tuple[ConfigContainer, StepTime, float]]) -> Calibration:
    """Return a Calibration from configs, each with its estimated and its measured step time."""
    if not runs:
        raise RecipeError("a calibration needs at least one measured run")
    slower = [seconds / sum(time) for _, time, seconds in runs]
    slower = np.clip(slower, 1 / _MOST_SLOWDOWN, _MOST_SLOWDOWN).tolist()
    usual = statistics.median(slower)
    outliers = [
        place
        for place, factor in enumerate(slower)
        if len(runs) > 2 and not 1 / _OUTLIER_FACTOR < factor / usual < _OUTLIER_FACTOR
    ]
    kept = [place for place in range(len(runs)) if place not in outliers] or range(len(runs))
    log_ratios = np.log(np.clip([slower[place] for place in kept], 1 / _MOST_FACTOR, _MOST_FACTOR))
    factors, sketches = learn([Sketch.of(*runs[place][:2]) for place in kept], log_ratios)
    calibration = Calibration(
        gpus=tuple(sorted({runs[place][0].cluster.gpu for place in kept})),
        runs=len(kept),
        factors=factors,
        outliers=tuple(place for place in range(len(runs)) if place not in kept),
        sketches=sketches,
    )
    judged = (
        attrs.evolve(
            one,
            slowdown=slower[place],
            misfit=_misfit(calibration, *runs[place][:2], slower[place]),
        )
        for one, place in zip(sketches, kept, strict=True)
    )
    return attrs.evolve(calibration, sketches=tuple(judged))


def _misfit(
    calibration: Calibration, config: ConfigContainer, time: StepTime, slowdown: float
) -> float:
    """A run pulls its own estimate towards itself, which a new layout would not enjoy.

    So the miss of the named factors alone counts too.
    """
    versions = (calibration, attrs.evolve(calibration, sketches=()))
    seconds = slowdown * sum(time)
    return round(
        max(abs(math.log(seconds / sum(one.corrected(config, time)))) for one in versions), 4
    )
