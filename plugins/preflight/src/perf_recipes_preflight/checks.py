"""Putting a config through every rule, built in or a plugin's."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from perf_recipes import (
    MAX_COUNT,
    ConfigContainer,
    Model,
    Plugins,
    RecipeError,
    RecipeName,
    Registry,
    items_of,
)
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight.layout import Layout, as_settings
from perf_recipes_preflight.problems import Problem, Remedy, describe_remedies
from perf_recipes_preflight.remedies import find_remedies
from perf_recipes_preflight.rulebook import Finding, Rule
from perf_recipes_preflight.selection import Selection, rules_for


class ConfigError(RecipeError):
    """A config is understood, but cannot run."""

    def __init__(self, reason: str, problems: list[Problem] | None = None) -> None:
        self.reason, self.problems = reason, problems or []
        super().__init__("\n".join([reason, *map(str, self.problems)]))


def check(config: ConfigContainer, *, registry: Registry | None = None) -> list[Problem]:
    """Every problem of a config, errors first. Needs neither the engine nor a GPU.

    Plugins' rules are those of `registry`, or else of the registry that made the config.
    """
    layout, rules = Layout.of(config), rules_for(config.model)
    problems = [
        *_layout_problems(config, layout, rules),
        *_config_problems(config, layout, rules.config_rules),
        *_plugin_problems(hookspecs.perf_recipes_check, config, (registry or config).plugins),
    ]
    return sorted(problems, key=lambda problem: not problem.is_error)


def check_memory(config: ConfigContainer, *, registry: Registry | None = None) -> list[Problem]:
    """What plugins, such as the planner, say about the memory of a config without errors."""
    plugins = (registry or config).plugins
    return list(_plugin_problems(hookspecs.perf_recipes_check_memory, config, plugins))


def require_no_errors(config: ConfigContainer, refusal: str) -> list[Problem]:
    """Return the warnings, or raise a ConfigError that starts with `refusal`."""
    problems = check(config)
    if errors := [problem for problem in problems if problem.is_error]:
        raise ConfigError(refusal, errors)
    return problems


def layout_is_valid(model: Model, layout: Layout) -> bool:
    """Whether a layout passes the layout rules. Looks for no fixes, so it takes microseconds."""
    return layout_judge(model)(layout)


def layout_judge(model: Model) -> Callable[[Layout], bool]:
    """`layout_is_valid` for many layouts of one model."""
    tests = rules_for(model).layout_tests

    def is_valid(layout: Layout) -> bool:
        for test in tests:  # noqa: SIM110 (the planner's innermost loop; all() is slower)
            if test(model, layout):
                return False
        return True

    return is_valid


def switch_problems(config: ConfigContainer) -> list[Problem]:
    """All problems but those of the layout rules."""
    return [
        *_config_problems(config, Layout.of(config), rules_for(config.model).config_rules),
        *_plugin_problems(hookspecs.perf_recipes_check, config, config.plugins),
    ]


def persists(config: ConfigContainer, errors: Iterable[Problem]) -> Callable[[Layout], bool]:
    """A quick test of whether one of these errors would be left under another layout."""
    codes = {problem.code for problem in errors}
    rules = [rule for rule in rules_for(config.model).config_rules if rule.code in codes]

    def test(layout: Layout) -> bool:
        if rules:
            return any(rule(config, layout) for rule in rules)
        moved = config.copy()  # A plugin's hook reads the layout from the config.
        moved.update(as_settings(layout.changes_from(Layout.of(config))))
        found = _plugin_problems(hookspecs.perf_recipes_check, moved, config.plugins)
        return any(problem.code in codes for problem in found)

    return test


def _findings(
    rules: list[Rule], subject: ConfigContainer | Model, layout: Layout, model: Model
) -> Iterator[tuple[Rule, Finding] | Problem]:
    for rule in rules:
        try:
            if finding := rule.test(subject, layout):
                yield rule, finding
        except Exception as error:
            if not model.layer_kinds:  # Then no plugin's code has run.
                raise
            yield _crash(f"the rule {rule.code}", f"{type(error).__name__}: {error}")


def _config_problems(
    config: ConfigContainer, layout: Layout, rules: list[Rule]
) -> Iterator[Problem]:
    for found in _findings(rules, config, layout, config.model):
        if isinstance(found, Problem):
            yield found
            continue
        rule, finding = found
        fix = "; ".join(filter(None, (describe_remedies(finding.remedies), finding.advice)))
        yield Problem(rule.severity, rule.code, finding.message, fix, finding.remedies)


def _layout_problems(
    config: ConfigContainer, layout: Layout, rules: Selection
) -> Iterator[Problem]:
    model = config.model
    found = list(_findings(rules.layout_rules, model, layout, model))
    yield from (crash for crash in found if isinstance(crash, Problem))
    if not (failing := dict(pair for pair in found if not isinstance(pair, Problem))):
        return
    tests = dict(zip(rules.layout_rules, rules.layout_tests, strict=True))
    passing = [test for rule, test in tests.items() if rule not in failing]
    for rule, finding in failing.items():
        changes = find_remedies(
            model, layout, tests[rule], finding, passing, config.cluster.gpus_per_node
        )
        remedies: list[Remedy] = [*map(as_settings, changes), *finding.remedies]
        fix = describe_remedies(remedies) or "change the settings that the message names"
        if "global_batch" in finding.vary and (scaled := _batch_of_origin(config, layout)):
            remedy, reason = scaled
            fix = f"{describe_remedies([remedy])}, {reason}; or {fix}"
            remedies.insert(0, remedy)
        yield Problem("error", rule.code, finding.message, fix, tuple(remedies))


def _batch_of_origin(config: ConfigContainer, layout: Layout) -> tuple[Remedy, str] | None:
    """The batch that a user meant who changed a recipe's GPU count and nothing else."""
    origin = RecipeName.parse(config.origin or "")
    if origin is None or not origin.num_gpus:
        return None
    batch, left_over = divmod(layout.global_batch * layout.num_gpus, origin.num_gpus)
    scaled = layout._replace(global_batch=batch)
    count = scaled.micro_batches
    if left_over or not count or batch > MAX_COUNT or (scaled.virtual_stages and count % scaled.pp):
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
                plugin.report(failure := f"{hook.__name__} gave {problem!r}, which is no Problem")
        if failure:
            yield _crash(f"the rules of plugin {plugin}", failure)


def _crash(what: str, cause: str) -> Problem:
    message = f"{what} did not finish: {cause}"
    return Problem("warning", "plugin-failed", message, "mend the plugin, or block it")
