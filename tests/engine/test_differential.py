"""`check` against the engine, on seeded random edits that no rule was written from."""

import random

import pytest

from driver import start
from perf_recipes import registry
from perf_recipes_preflight import check
from random_edits import random_edit

# The engine refuses these too, but in code that the CPU stand-ins skip: a forward pass, a CUDA
# graph, a dispatcher or a kernel.
NEED_A_GPU = {
    "dispatcher",
    "dispatcher-gpu",
    "expert-capacity",
    "fused-experts",
    "mlp-width",
    "per-token-loss",
    "pipeline-overlap",
    "precision-gpu",
    "rank-capacity",
    "recompute-depth",
    "vision-heads",
}
CASES = 600


@pytest.mark.parametrize("seed", range(CASES))
def test_check_and_engine_agree(seed):
    rng = random.Random(seed)
    config = registry.get(rng.choice(registry.names()))
    config.update(changes := random_edit(config, rng))
    errors = {problem.code for problem in check(config) if problem.is_error}
    try:
        start(config)
    except Exception as refusal:
        refused = f"{type(refusal).__name__}: {refusal}"
    else:
        refused = None
    if refused:
        assert errors, f"{config.origin} {changes}: missed {refused}"
    else:
        assert errors <= NEED_A_GPU, f"{config.origin} {changes}: the engine starts it"
