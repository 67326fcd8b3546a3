"""A plugin's switch, rule or remedy that raises is named, and gives no traceback."""

import pytest

from perf_recipes import RecipeError, Registry, hookimpl, registry
from perf_recipes_llama import plugin as llama
from perf_recipes_preflight import (
    TRAINED,
    Finding,
    Harm,
    Problem,
    Switch,
    check,
    error,
    for_training,
    known_switches,
    layout_error,
    selection,
    settle,
)
from reference import LLAMA_8B


def broken(*arguments):
    raise KeyError("oops")


def config_with(plugin):
    return Registry({"llama": llama, "site": plugin}).get(LLAMA_8B)


def config_with_switch(**fields):
    record = {"is_on": lambda cfg: True, "off": lambda cfg: {}} | fields

    class Plugin:
        @hookimpl
        def perf_recipes_switches(self):
            return [Switch(name="turbo", right_with=(), evidence=TRAINED, **record)]

    return config_with(Plugin())


def test_built_in_switches_come_first_through_the_plugins_hook():
    built_in = [switch.name for switch in known_switches(registry.get(LLAMA_8B))]
    names = [switch.name for switch in known_switches(config_with_switch())]
    assert names[-1] == "turbo"
    assert "FSDP" in names
    assert names[:-1] == built_in[: len(names) - 1]


@pytest.mark.parametrize(
    "fields",
    [{"is_on": broken}, {"off": broken}, {"harms": (Harm(("data",), "it breaks", when=broken),)}],
)
def test_a_switch_that_raises_is_named(fields):
    config = config_with_switch(**fields)
    with pytest.raises(RecipeError, match=rf"speed switch.* failed in {__name__}, .*oops"):
        for_training(config, "/corpus")

    config.update({"dataset.data_path": ["/corpus"], "checkpoint.save": "/saved"})
    failures = [problem.message for problem in check(config) if problem.code == "plugin-failed"]
    assert failures
    assert all(__name__ in message for message in failures)


def gives_no_finding(subject, layout):
    return "too large"


def varies_no_field(subject, layout):
    return Finding("too large", vary=["tensor"])


@pytest.mark.parametrize(
    "rule",
    [
        error(broken),
        error(gives_no_finding),
        layout_error(broken),
        layout_error(gives_no_finding),
        layout_error(varies_no_field),
    ],
    ids=lambda rule: rule.code,
)
def test_a_rule_that_fails_is_a_warning_with_its_name(rule, monkeypatch):
    monkeypatch.setattr(selection, "_GENERAL", [rule])
    (problem,) = check(Registry({"llama": llama}).get(LLAMA_8B))
    assert problem.code == "plugin-failed"
    assert f"the rule {rule.code} of {__name__}" in problem.message


@pytest.mark.parametrize("remedy", ["turn it off", {"model.no_such": 1}, {"rng.seed": "x"}])
def test_a_remedy_that_cannot_be_applied_is_named(remedy):
    class Plugin:
        @hookimpl
        def perf_recipes_check(self, config):
            return Problem("error", "site-budget", "too large.", remedies=(remedy,))

    with pytest.raises(RecipeError, match="the remedy for site-budget cannot be applied"):
        settle(config_with(Plugin()))
