"""Which rules apply to a model."""

import contextlib
from typing import NamedTuple

from perf_recipes import Model
from perf_recipes_preflight.layers.kinds import BUILT_IN_KINDS, kinds_of
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, LayoutTest, Rule, rules_in
from perf_recipes_preflight.rules import (
    alignment,
    architecture,
    cluster,
    data,
    dispatch,
    engine,
    environment,
    graphs,
    grids,
    memory,
    optimizer,
    overlap,
    precision,
    shapes,
    speed,
    splits,
    switches,
    tasks,
)  # fmt: skip

_GENERAL = rules_in(
    grids, shapes, splits, cluster, data, engine, environment, memory, dispatch, graphs, optimizer,
    overlap, precision, alignment, architecture, tasks, switches, speed,
)  # fmt: skip
_BUILT_IN = [*_GENERAL, *(rule for kind in BUILT_IN_KINDS for rule in kind.rules)]
LAYOUT_RULES = [rule for rule in _BUILT_IN if rule.is_about_layout]
"""The built-in rules that read only a model and a Layout."""
CONFIG_RULES = [rule for rule in _BUILT_IN if not rule.is_about_layout]
"""The built-in rules that read a whole config."""


class Selection(NamedTuple):
    """The rules that apply to one model."""

    layout_rules: list[Rule]
    config_rules: list[Rule]
    layout_tests: list[LayoutTest]
    """The layout rules, for searches. A plugin's rule that raises passes here; `check` says so."""


def rules_for(model: Model) -> Selection:
    """Return the general rules, and those of each kind of layer that the model has."""
    key = (Selection, model.kinds, bool(model.unknown_kinds))
    if (found := model.plugins.cache.get(key)) is None:
        rules = dict.fromkeys(
            [*_GENERAL, *(rule for kind in kinds_of(model) for rule in kind.rules)]
        )
        layout_rules = [rule for rule in rules if rule.is_about_layout]
        found = model.plugins.cache[key] = Selection(
            layout_rules=layout_rules,
            config_rules=[rule for rule in rules if not rule.is_about_layout],
            layout_tests=[_test_for_searches(rule) for rule in layout_rules],
        )
    return found


def _test_for_searches(rule: Rule) -> LayoutTest:
    if rule.is_built_in:
        return rule.test

    def test(model: Model, layout: Layout) -> Finding | None:
        with contextlib.suppress(Exception):
            return rule(model, layout)
        return None

    return test
