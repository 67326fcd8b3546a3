"""Learning what repeats on one cluster: a Gaussian process on the logarithm of a step's time.

A cluster differs from the cost model by a factor for the whole step, for each of its parts and for
each label of a run. What those leave over repeats in runs that have the same labels, and spend
their time alike. Whatever the runs do not show stays near no difference.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_planner.coverage import ClusterSupport, nine_in_ten, traits_of

# How far clusters differ, in logarithms. These are near the likeliest for the published runs.
_SPREAD_OF_ALL = 0.04
_SPREAD_OF_PARTS = {
    "compute": 0.08, "host": 0.5, "tp": 0.35, "cp": 0.35, "ep": 0.35, "dp": 0.35, "pp": 0.35,
}  # fmt: skip
_SPREAD_OF_A_DISPATCHERS_EXCHANGE = 0.4
_SPREAD_OF_LABELS = {"model": 0.04, "graphs": 0.04, "dispatcher": 0.025}
_SPREAD_OF_OTHER_LABELS = 0.015
# For a dense run that only computes: what the factors leave over, and what does not repeat at all.
_SPREAD_LEFT_OVER, _NOISE = 0.03, 0.017
# Their variance grows with experts, with the host's share of a step, and with the network's.
_WITH_EXPERTS, _WITH_THE_HOST, _WITH_THE_NETWORK = 0.7, 40, 15
_REACH = 0.5
"""The distance between two runs' shares of a step at which their likeness has fallen to 1/e."""
_ROUNDS = 8
_MOST_GROWTH = 4
"""A run narrows the band of configs on at most this many times its GPUs."""
_NO_NETWORK = "NVLink alone"

_PART_OF = [name if name in _SPREAD_OF_PARTS else "compute" for name in StepTime._fields]


@attrs.frozen
class Sketch:
    """What learning keeps of a run."""

    labels: Mapping[str, str] = attrs.field(hash=False)
    shares: StepTime
    """The parts of its estimated step, as shares of the whole. They can be arrays."""
    traits: tuple[str, ...]
    """Those that widen a band. They have no factors, and only say what has been measured."""
    network: str
    num_gpus: int
    # The rest are set once it is learnt from.
    weight: float = 0.0
    """How strongly it pulls at the runs that are like it."""
    slowdown: float = 1.0
    """Its measured time over its estimate, before the calibration."""
    misfit: float = 0.0
    """The logarithm of the factor by which the calibration still misses it."""

    @classmethod
    def of(cls, config: ConfigContainer, time: StepTime) -> "Sketch":
        total = sum(time)
        return cls(
            labels=labels_of(config),
            shares=StepTime._make(seconds / total for seconds in time),
            traits=tuple(traits_of(config)),
            network=_network_of(config),
            num_gpus=config.cluster.num_gpus,
        )

    def speaks_for(self, other: "Sketch") -> bool:
        """A run shows nothing of another network, or of a far larger size."""
        has_its_network = other.network in (self.network, _NO_NETWORK)
        return has_its_network and other.num_gpus <= _MOST_GROWTH * self.num_gpus


class Lesson(NamedTuple):
    factors: dict[str, float]
    sketches: tuple[Sketch, ...]


def labels_of(config: ConfigContainer) -> dict[str, str]:
    """Return the names of a config's factors. They are in files, so they must not change.

    Unlike traits, none depends on the layout, so that a search corrects many layouts at once.
    """
    model = config.model
    towers = {name for name, kind in model.kind_records.items() if kind.precedes_layers}
    in_layers = model.kinds - towers
    has_real_routing = model.has_experts and not model.moe_router_force_load_balancing
    return {
        "gpu": config.cluster.gpu,
        "mixer": "experts" if model.has_experts else "dense",
        "precision": config.mixed_precision.name,
        "dispatcher": f"dispatcher {model.dispatcher}",
        "model": f"{'+'.join(sorted(in_layers))} of width {model.hidden_size}",
        "recompute": f"recompute {model.recompute_granularity}",
        "graphs": f"graphs {model.cuda_graph_impl}",
        "task": f"{config.task} with real routing" if has_real_routing else config.task,
        "overlap": f"expert overlap {bool(config.comm_overlap.overlap_moe_expert_parallel_comm)}",
    }


def _network_of(config: ConfigContainer) -> str:
    cluster = config.cluster
    if cluster.num_gpus <= cluster.nvlink_domain:
        return _NO_NETWORK
    speed = cluster.nic_gbit_per_second or cluster.hardware.nic_gbit_per_second
    return f"{cluster.fabric} at {speed:g} Gbit/s"


def factors_by_part(labels: Mapping[str, str]) -> list[dict[str, float]]:
    """Return, for each part of a step, the names of the factors on it, with their spreads."""
    shared = {"all": _SPREAD_OF_ALL}
    for kind, word in labels.items():
        shared[word] = _SPREAD_OF_LABELS.get(kind, _SPREAD_OF_OTHER_LABELS)
    by_part = [shared | {part: _SPREAD_OF_PARTS[part]} for part in _PART_OF]
    exchange = f"ep with {labels['dispatcher']}"
    by_part[_PART_OF.index("ep")][exchange] = _SPREAD_OF_A_DISPATCHERS_EXCHANGE
    return by_part


def learn(sketches: Sequence[Sketch], log_ratios: Value) -> Lesson:
    """Learn from runs, given the logarithm of each one's measured over its estimated time."""
    spreads, effects = _effects(sketches)
    shares = np.array([sketch.shares for sketch in sketches])
    precision = np.linalg.inv(_covariance_left_over(sketches))

    def misfit_and_slopes(point: Value) -> tuple[Value, Value]:
        parts = shares * np.exp(effects @ point)
        totals = parts.sum(axis=1)
        return np.log(totals) - log_ratios, np.einsum(
            "rp,rpf->rf", parts / totals[:, None], effects
        )

    # Factors multiply parts that are then added up, so Gauss-Newton finds them in several rounds.
    point = np.zeros(len(spreads))
    point[0] = np.median(log_ratios) / _SPREAD_OF_ALL
    for _ in range(_ROUNDS):
        misfit, slopes = misfit_and_slopes(point)
        # Most clusters are near the model, but one that is far from it is believed.
        firmness = np.ones(len(point))
        firmness[0] = 2 / (1 + point[0] ** 2)
        normal = slopes.T @ precision @ slopes + np.diag(firmness)
        point -= np.linalg.solve(normal, slopes.T @ precision @ misfit + firmness * point)
    factors = np.exp(point * list(spreads.values())).clip(0.01, 100).round(4).tolist()
    weights = (-precision @ misfit_and_slopes(point)[0]).round(4).tolist()
    learnt = (
        attrs.evolve(one, weight=weight) for one, weight in zip(sketches, weights, strict=True)
    )
    return Lesson(dict(zip(spreads, factors, strict=True)), tuple(learnt))


def left_over(sketch: Sketch, learnt: Sequence[Sketch]) -> Value:
    """Return the logarithm of the factor that the runs like this one add to the named factors."""
    return sum(run.weight * _likeness(sketch, run) for run in learnt if run.labels == sketch.labels)


def support_for(sketch: Sketch, learnt: Sequence[Sketch]) -> ClusterSupport:
    """Return what these runs show about a config, for its band."""
    on_its_gpu = [run for run in learnt if run.labels["gpu"] == sketch.labels["gpu"]]
    if not on_its_gpu:
        return ClusterSupport()
    speaking = [run for run in on_its_gpu if run.speaks_for(sketch)]
    misfit = nine_in_ten([run.misfit for run in on_its_gpu])
    # Among many runs that fit, the few that are like this config must still count.
    if of_its_kind := [run.misfit for run in on_its_gpu if run.labels == sketch.labels]:
        misfit = max(misfit, nine_in_ten(of_its_kind))
    return ClusterSupport(
        doubt_left=_doubt_left(sketch, speaking) if speaking else 1,
        traits={trait for run in speaking for trait in run.traits},
        misfit=misfit,
    )


def _doubt_left(sketch: Sketch, learnt: Sequence[Sketch]) -> float:
    """Return the spread of a run's error once these are learnt from, over its spread before."""
    before = _covariance([sketch, *learnt])
    explained = before[0, 1:] @ np.linalg.solve(before[1:, 1:], before[1:, 0])
    return float(np.sqrt(1 - explained / before[0, 0]))


def most_telling(
    pool: Sequence[Sketch], interest: Value, count: int, *, first: Sequence[int] = (),
    learnt: Sequence[Sketch] = (),
) -> list[int]:  # fmt: skip
    """Return the places of the runs that would most lower the doubt about the whole pool.

    `interest` says how much each run is worth knowing. Those in `first` are taken.
    """
    learnt = [run for run in learnt if any(map(run.speaks_for, pool))]
    noises = np.array([_noise(sketch) for sketch in (*pool, *learnt)])
    # Only what repeats is worth knowing, so a noisy run earns nothing for its noise.
    repeating = _covariance([*pool, *learnt]) - np.diag(noises)
    for place in range(len(pool), len(noises)):
        repeating = _after_measuring(repeating, place, noises[place])
    repeating, noises = repeating[: len(pool), : len(pool)], noises[: len(pool)]
    chosen: list[int] = []
    while len(chosen) < min(count, len(pool)):
        gains = interest @ repeating**2 / (np.diag(repeating) + noises)
        gains[chosen] = -1
        # The first of equals, since rounding would choose another on another processor.
        best = int(np.isclose(gains, gains.max(), rtol=1e-6, atol=0).argmax())
        place = first[len(chosen)] if len(chosen) < len(first) else best
        repeating = _after_measuring(repeating, place, noises[place])
        chosen.append(place)
    return chosen


def _after_measuring(covariance: Value, place: int, noise: float) -> Value:
    column = covariance[place]
    return covariance - np.outer(column, column) / (column[place] + noise)


def _effects(sketches: Sequence[Sketch]) -> tuple[dict[str, float], Value]:
    """Return every factor's spread, and its effect by run and part: that spread, or else 0."""
    by_run = [factors_by_part(sketch.labels) for sketch in sketches]
    spreads = {name: size for run in by_run for part in run for name, size in part.items()}
    effects = [[[part.get(name, 0.0) for name in spreads] for part in run] for run in by_run]
    return spreads, np.array(effects)


def _covariance(sketches: Sequence[Sketch]) -> Value:
    """Of the runs' errors, before any is measured."""
    shares = np.array([sketch.shares for sketch in sketches])
    slopes = np.einsum("rp,rpf->rf", shares, _effects(sketches)[1])
    return slopes @ slopes.T + _covariance_left_over(sketches)


def _covariance_left_over(sketches: Sequence[Sketch]) -> Value:
    alike = [[_likeness(a, b) if a.labels == b.labels else 0.0 for b in sketches] for a in sketches]
    return np.array(alike) + np.diag([_noise(sketch) for sketch in sketches])


def _noise(sketch: Sketch) -> Value:
    """The variance between two measurements of one config."""
    return (_NOISE * _roughness(sketch)) ** 2


def _likeness(first: Sketch, second: Sketch) -> Value:
    """The covariance of what is left over in two runs that have the same labels."""
    pairs = zip(first.shares, second.shares, strict=True)
    distance = sum((ours**0.5 - theirs**0.5) ** 2 for ours, theirs in pairs) ** 0.5
    size = _SPREAD_LEFT_OVER**2 * _roughness(first) * _roughness(second)
    return size * math.e ** (-distance / _REACH)


def _roughness(sketch: Sketch) -> Value:
    variance = 1 + _WITH_EXPERTS * (sketch.labels["mixer"] == "experts")
    variance = variance + _WITH_THE_HOST * sketch.shares.host
    return (variance + _WITH_THE_NETWORK * sketch.shares.communication**2) ** 0.5
