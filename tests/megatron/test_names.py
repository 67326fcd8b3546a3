"""The records of names agree with what is extracted from each release."""

from perf_recipes_megatron.translate import names
from perf_recipes_megatron.translate.engine import engine_of
from perf_recipes_preflight import RELEASES
from perf_recipes_preflight.engine.presets import PRESETS

ENGINES = [engine_of(release) for release in RELEASES]


def test_no_record_hides_another():
    assert len(names.NAMES) == len(names._NAMES)
    assert len(names.SPECIAL_ARGUMENTS) == len(names._SPECIAL_ARGUMENTS)


def test_each_argument_that_a_record_points_to_is_megatron_lms():
    named = {name.argument for name in names.NAMES.values()}
    named |= {argument.replaced_by for argument in names.SPECIAL_ARGUMENTS.values()}
    assert named - {None} <= {name for engine in ENGINES for name in engine.arguments}


def test_import_and_check_know_the_same_presets():
    for engine in ENGINES:
        assert engine.presets.keys() == PRESETS
