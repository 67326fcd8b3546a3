"""`check` against the engine, on seeded random edits that no rule was written from."""

import pytest

import container
from driver import start
from engine_errors import codes_for
from gpu_refusals import refusals_on_a_gpu
from perf_recipes import registry
from perf_recipes_preflight import check, for_engine
from random_edits import seeded_edit

RELEASE = container.bridge_version().rpartition(".")[0]
EDITS_A_RECIPE = 6 if RELEASE == "0.8" else 3


@pytest.mark.parametrize("number", range(EDITS_A_RECIPE))
@pytest.mark.parametrize("name", registry.names())
def test_check_and_engine_agree(name, number):
    config = for_engine(registry.get(name), RELEASE)
    config.update(changes := seeded_edit(config, number))
    errors = {problem.code for problem in check(config) if problem.is_error}
    try:
        resolved = start(config)
    except Exception as refusal:
        refused = f"{type(refusal).__name__}: {refusal}"
        assert errors & codes_for(refused), (changes, errors, refused)
    else:
        assert errors == refusals_on_a_gpu(resolved, config.cluster.gpu), changes
