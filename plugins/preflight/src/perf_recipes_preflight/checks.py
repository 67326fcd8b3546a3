"""Checking a config against every rule, built in or from a plugin."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from perf_recipes import (
    MAX_COUNT,
    ConfigContainer,
    Model,
    PluginError,
    Plugins,
    RecipeError,
    RecipeName,
    Registry,
    blaming,
    items_of,
)
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.hf_findings import hf_findings
from perf_recipes_preflight.layout import Layout, as_settings
from perf_recipes_preflight.problems import Problem, Remedy, describe_remedies
from perf_recipes_preflight.remedies import find_remedies
from perf_recipes_preflight.rulebook import Finding, Rule
from perf_recipes_preflight.selection import Selection, rules_for
from perf_recipes_preflight.switches.judging import is_real_run


class ConfigError(RecipeError):
    """A config is well formed, but cannot run. `problems` lists the errors behind `reason`."""

    def __init__(self, reason: str, problems: list[Problem] | None = None) -> None:
        self.reason = reason
        self.problems = problems or []
        super().__init__("\n".join([reason, *map(str, self.problems)]))


def check(config: ConfigContainer, *, registry: Registry | None = None) -> list[Problem]:
    """Return every problem of a config, errors first. Needs neither Megatron Bridge nor a GPU.

    Plugins' rules come from `registry`, or by default from the registry that made the config.
    """
    layout = Layout.of(config)
    rules = rules_for(config.model)
    hf_findings(config.model)  # Raises, once, if two plugins define the architecture.
    problems = [
        *_layout_problems(config, layout, rules),
        *_config_problems(config, layout, rules.config_rules),
        *_plugin_problems(hookspecs.perf_recipes_check, config, (registry or config).plugins),
    ]
    return sorted(problems, key=lambda problem: not problem.is_error)


def check_memory(config: ConfigContainer, *, registry: Registry | None = None) -> list[Problem]:
    """Return plugins' warnings that a config may not fit in GPU memory. It must have no errors."""
    plugins = (registry or config).plugins
    return list(_plugin_problems(hookspecs.perf_recipes_check_memory, config, plugins))


def require_no_errors(config: ConfigContainer, refusal: str) -> list[Problem]:
    """Return a config's warnings. If it has errors, raise a ConfigError headed by `refusal`."""
    problems = check(config)
    if errors := [problem for problem in problems if problem.is_error]:
        raise ConfigError(refusal, errors)
    return problems


def layout_is_valid(model: Model, layout: Layout) -> bool:
    """Return whether a layout passes the layout rules. No fixes are sought, so this is quick."""
    return layout_judge(model)(layout)


def layout_judge(model: Model) -> Callable[[Layout], bool]:
    """Return `layout_is_valid` bound to one model, which is faster for testing many layouts."""
    tests = rules_for(model).layout_tests

    def is_valid(layout: Layout) -> bool:
        for test in tests:  # noqa: SIM110 (the planner's innermost loop; all() is slower)
            if test(model, layout):
                return False
        return True

    return is_valid


def switch_problems(config: ConfigContainer) -> list[Problem]:
    """Return the problems that every rule but the layout rules finds."""
    return [
        *_config_problems(config, Layout.of(config), rules_for(config.model).config_rules),
        *_plugin_problems(hookspecs.perf_recipes_check, config, config.plugins),
    ]


def persists(config: ConfigContainer, errors: Iterable[Problem]) -> Callable[[Layout], bool]:
    """Return a function that tells whether one of the config's errors remains in another layout."""
    codes = {problem.code for problem in errors}
    rules = [rule for rule in rules_for(config.model).config_rules if rule.code in codes]

    def an_error_remains(layout: Layout) -> bool:
        if rules:
            with blaming("a rule"):
                return any(rule(config, layout) for rule in rules)
        moved = config.copy()  # A plugin's hook reads the layout from the config.
        moved.update(as_settings(layout.changes_from(Layout.of(config))))
        problems = _plugin_problems(hookspecs.perf_recipes_check, moved, config.plugins)
        return any(problem.code in codes for problem in problems)

    return an_error_remains


def _config_problems(config: ConfigContainer, layout: Layout, rules: list[Rule]) -> list[Problem]:
    problems = []
    for rule in rules:
        try:
            if finding := rule.test(config, layout):
                problems.append(rule.problem(finding))
        except Exception as error:
            problems.append(_failed_rule(rule, config.model, error))
    return problems


def _layout_problems(config: ConfigContainer, layout: Layout, rules: Selection) -> list[Problem]:
    model = config.model
    problems = []
    findings: dict[Rule, Finding] = {}
    for rule in rules.layout_rules:
        try:
            if finding := rule.test(model, layout):
                findings[rule] = finding
        except Exception as error:
            problems.append(_failed_rule(rule, model, error))
    if not findings:
        return problems

    tests = dict(zip(rules.layout_rules, rules.layout_tests, strict=True))
    passing = [test for rule, test in tests.items() if rule not in findings]
    gpus_per_node = config.cluster.gpus_per_node
    for rule, finding in findings.items():
        try:
            changes = find_remedies(model, layout, tests[rule], finding, passing, gpus_per_node)
            remedies = [*map(as_settings, changes), *finding.remedies]
            problems.append(_layout_problem(config, rule, finding, remedies))
        except Exception as error:
            problems.append(_failed_rule(rule, model, error))
    return problems


def _layout_problem(
    config: ConfigContainer, rule: Rule, finding: Finding, remedies: list[Remedy]
) -> Problem:
    fix = describe_remedies(remedies) or "change the settings that the message names"
    if "global_batch" in finding.vary and (scaled := _scaled_batch(config)):
        remedy, reason = scaled
        fix = f"{describe_remedies([remedy])}, {reason}; or {fix}"
        remedies = [remedy, *remedies]
    return Problem("error", rule.code, finding.message, fix, tuple(remedies))


def _scaled_batch(config: ConfigContainer) -> tuple[Remedy, str] | None:
    """Return the remedy, and its reason, for a user who changed only a recipe's GPU count."""
    origin = RecipeName.parse(config.origin or "")
    if origin is None or not origin.num_gpus or is_real_run(config):
        return None
    layout = Layout.of(config)
    batch, remainder = divmod(layout.global_batch * layout.num_gpus, origin.num_gpus)
    if remainder or batch > MAX_COUNT:
        return None
    micro_batches = layout._replace(global_batch=batch).micro_batches
    if not micro_batches or (layout.virtual_stages and micro_batches % layout.pp):
        return None
    reason = f"which keeps the samples per replica of {origin.num_gpus} GPUs"
    return {"train.global_batch_size": batch}, reason


def _plugin_problems(
    hook: Callable[..., Any], config: ConfigContainer, plugins: Plugins
) -> Iterator[Problem]:
    for plugin, implementation in plugins.implementations(hook):
        answer, failure = plugins.ask(plugin, implementation, {"config": config})
        for problem in items_of(answer):
            if isinstance(problem, Problem):
                yield problem
            else:
                failure = f"{hook.__name__} gave {problem!r}, which is no Problem"
                plugin.report(failure)
        if failure:
            yield _plugin_failed(f"the rules of plugin {plugin}", failure)


def _failed_rule(rule: Rule, model: Model, error: Exception) -> Problem:
    """Turn a rule's exception into a warning, unless no plugin's code can have caused it."""
    name = f"the rule {rule.code}"
    if isinstance(error, PluginError):
        return _plugin_failed(name, str(error))
    if not rule.is_built_in:
        name += f" of {rule.test.__module__}"
    elif not model.layer_kinds:
        raise error
    return _plugin_failed(name, f"{type(error).__name__}: {error}")


def _plugin_failed(what: str, cause: str) -> Problem:
    message = f"{what} did not finish: {cause}"
    return Problem("warning", "plugin-failed", message, "mend the plugin, or block it")
