"""`check` against the engine, on seeded random edits that no rule was written from."""

import random

import pytest

import container
from driver import start
from perf_recipes import registry
from perf_recipes_preflight import check, for_engine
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
RELEASE = container.bridge_version().rpartition(".")[0]
CASES = 600 if RELEASE == "0.8" else 300


@pytest.mark.parametrize("seed", range(CASES))
def test_check_and_engine_agree(seed):
    rng = random.Random(seed)
    config = for_engine(registry.get(rng.choice(registry.names())), RELEASE)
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
