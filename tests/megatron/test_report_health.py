"""Divergence, spikes and slowdowns are found, and healthy runs raise no alarm."""

import math
import random
import re

import pytest

from perf_recipes_megatron.reporting import health, slowing
from perf_recipes_megatron.reporting.curve import Series

SEEDS = range(40)


def series(values, interval=1):
    result = Series()
    for index, value in enumerate(values, start=1):
        result.add(index * interval, value)
    return result


def pretraining(rng, steps):
    return [2 + 9 / (1 + step / 20) ** 0.7 + rng.gauss(0, 0.03) for step in range(steps)]


def drifting(rng, steps):
    """Neighbouring batches are alike, so the noise wanders."""
    drift, losses = 0, []
    for loss in pretraining(rng, steps):
        drift = 0.95 * drift + rng.gauss(0, 0.015)
        losses.append(loss + drift)
    return losses


def fine_tuning(rng, steps):
    spread = rng.uniform(0.1, 0.6)
    levels = (0.8 + 1.2 * math.exp(-step / 30) for step in range(steps))
    return [level * rng.lognormvariate(0, spread) for level in levels]


def epochs(rng, steps):
    """The loss drops at each epoch, and creeps up within it. Some batches have nothing to learn."""
    phases = (divmod(3 * step / steps, 1) for step in range(steps))
    levels = (1.2 * 0.5**epoch * (1 + 0.15 * part) for epoch, part in phases)
    return [level * rng.uniform(0.5, 1.5) * (rng.random() > 0.02) for level in levels]


def memorising(rng, steps):
    return [(1e-4 + 8 * math.exp(-step / 8)) * rng.lognormvariate(0, 0.3) for step in range(steps)]


def warming_up_again(rng, steps):
    """A second stage, whose loss rises a little with its rate."""
    bumps = (0.2 * step / 50 * math.exp(1 - step / 50) for step in range(steps))
    return [2 + bump + rng.gauss(0, 0.03) for bump in bumps]


@pytest.mark.parametrize("steps", [15, 50, 200, 2000])
@pytest.mark.parametrize(
    "curve", [pretraining, drifting, fine_tuning, epochs, memorising, warming_up_again]
)
def test_healthy_losses_raise_no_alarm(curve, steps):
    for seed in SEEDS:
        losses = series(curve(random.Random(seed), steps), interval=(1, 10)[seed % 2])
        assert health.loss_problems(losses) == [], seed


@pytest.mark.parametrize(("steps", "onset"), [(50, 35), (2000, 1000), (2000, 1900)])
@pytest.mark.parametrize("curve", [pretraining, fine_tuning])
def test_a_loss_that_stays_high_has_diverged(curve, steps, onset):
    for seed in SEEDS:
        rng = random.Random(seed)
        losses = curve(rng, steps)
        losses[onset:] = [rng.gauss(9, 0.2) for _ in losses[onset:]]
        (problem,) = health.loss_problems(series(losses))
        assert problem.code == "diverged", seed
        assert problem.is_error
        named = int(problem.message.rstrip(".").rpartition(" ")[2])
        assert named == pytest.approx(onset + 1, abs=5)


@pytest.mark.parametrize("steps", [50, 300, 5000])
def test_a_loss_that_climbs_steadily_has_diverged(steps):
    losses = series(2.3 + 5 * step / steps for step in range(steps))
    assert health.loss_problems(losses)[0].code == "diverged"


def with_spike(rng, steps, decay_steps):
    losses = pretraining(rng, steps)
    for step in range(1000, steps):
        losses[step] += 3 * math.exp((1000 - step) / decay_steps)
    return series(losses)


@pytest.mark.parametrize("decay_steps", [0.1, 10, 100])
def test_a_spike_that_recovered_is_named(decay_steps):
    for seed in SEEDS:
        (problem,) = health.loss_problems(with_spike(random.Random(seed), 2000, decay_steps))
        assert problem.code == "loss-spike"
        assert not problem.is_error
        assert "once and recovered, at iteration 1001 " in problem.message


@pytest.mark.parametrize("steps", [1001, 1020, 1055, 1100])
def test_a_spike_that_is_still_coming_down_is_no_error(steps):
    (problem,) = health.loss_problems(with_spike(random.Random(0), steps, 100))
    assert problem.code == "loss-high"
    assert not problem.is_error


@pytest.mark.parametrize(("losses", "since"), [([0.0] * 3, 1), ([2.0] * 30 + [0.0] * 10, 31)])
def test_a_loss_of_zero_is_an_error(losses, since):
    (problem,) = health.loss_problems(series(losses))
    assert problem.is_error
    assert f"exactly 0 since iteration {since}," in problem.message


def step_times(rng, steps, spread):
    """One step in fifty takes three times as long."""
    return [rng.lognormvariate(0, spread) * (1 + 2 * (rng.random() < 0.02)) for _ in range(steps)]


@pytest.mark.parametrize("steps", [60, 300, 3000])
@pytest.mark.parametrize("spread", [0.01, 0.05, 0.3])
def test_steady_step_times_raise_no_alarm(steps, spread):
    for seed in SEEDS:
        assert slowing.slowdown(series(step_times(random.Random(seed), steps, spread))) is None, (
            seed
        )


def test_a_lasting_slowdown_is_named_with_its_step():
    times = [random.Random(step).uniform(0.99, 1.01) for step in range(700)] * 100
    times[66_000:] = [1.22 * seconds for seconds in times[66_000:]]
    message = slowing.slowdown(series(times)).problem.message
    assert "since iteration 66001, its steps take 22% longer" in message


def test_a_very_long_curve_is_thinned_and_keeps_its_early_part():
    losses = series(2.3 if step < 30_000 else 7.3 for step in range(250_000))
    assert len(losses.values) <= 100_000
    assert "from 2.3 to 7.3" in health.loss_problems(losses)[0].message


@pytest.mark.parametrize("interval", [10, 100])
@pytest.mark.parametrize("lines", [12, 60, 700])
def test_steady_means_of_many_steps_raise_no_alarm(lines, interval):
    for seed in SEEDS:
        times = series(step_times(random.Random(seed), lines, 0.05))
        assert slowing.slowdown(times, interval) is None, seed


def long_run(seed, change):
    rng = random.Random(seed)
    levels = (change(step, 1.8 + 9 / (1 + step / 60) ** 0.55) for step in range(10, 20_001, 10))
    return series((level + rng.gauss(0, 0.015) for level in levels), interval=10)


LONG_FAULTS = {
    "creep": (lambda step, loss: loss + max(0, step - 14_000) / 12_000, "diverged", 14_000, 700),
    "jump": (lambda step, loss: loss + 0.45 * (step > 12_000), "diverged", 12_000, 50),
    "small jump": (lambda step, loss: loss + 0.2 * (step > 18_000), "loss-high", 18_000, 50),
    "collapse": (lambda step, loss: loss if step < 18_000 else 0.1, "loss-collapse", 18_000, 0),
    "repeats": (lambda step, loss: loss - 0.7 * (step >= 9050), "loss-collapse", 9050, 0),
}


@pytest.mark.parametrize(
    ("change", "code", "onset", "error"), LONG_FAULTS.values(), ids=LONG_FAULTS
)
def test_a_ruined_long_run_is_named_with_its_step(change, code, onset, error):
    for seed in range(10):
        (problem,) = health.loss_problems(long_run(seed, change))
        assert problem.code == code, seed
        assert problem.is_error == (code == "diverged")
        named = int(re.search(r"iteration (\d+)", problem.message)[1])
        assert named == pytest.approx(onset, abs=error)


def test_a_smooth_fine_tuning_may_halve_its_loss_at_each_epoch():
    losses = long_run(0, lambda step, _: 2 * 0.5 ** (step // 7000))
    assert health.loss_problems(losses, is_pretraining=False) == []


def test_a_rising_validation_loss_is_a_warning_with_its_best_step():
    problem = health.validation_problem(series([1.5, 1.2, 1.1, 1.2, 1.35, 1.5], interval=100))
    assert not problem.is_error
    assert "from 1.1 at iteration 300 to 1.5 at iteration 600" in problem.message


@pytest.mark.parametrize("count", [4, 10, 100])
@pytest.mark.parametrize("curve", [pretraining, drifting, memorising])
def test_healthy_validation_losses_raise_no_alarm(curve, count):
    for seed in SEEDS:
        losses = curve(random.Random(seed), 1000)[:: 1000 // count]
        assert health.validation_problem(series(losses)) is None, seed
