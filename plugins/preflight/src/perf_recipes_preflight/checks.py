"""Putting a config through every rule."""

from collections.abc import Callable, Iterator
from typing import Any

from perf_recipes import MAX_COUNT, ConfigContainer, Model, RecipeError, RecipeName, Registry
from perf_recipes import registry as default_registry
from perf_recipes_preflight import hookspecs
from perf_recipes_preflight import rules as rules
from perf_recipes_preflight.layout import Layout, as_settings
from perf_recipes_preflight.problems import Problem, Remedy, describe_remedies
from perf_recipes_preflight.remedies import find_remedies
from perf_recipes_preflight.rulebook import CONFIG_RULES, LAYOUT_RULES

_LAYOUT_TESTS = [rule.test for rule in LAYOUT_RULES]


class ConfigError(RecipeError):
    """A config is understood, but cannot run."""

    def __init__(self, reason: str, problems: list[Problem] | None = None) -> None:
        self.reason, self.problems = reason, problems or []
        super().__init__("\n".join([reason, *map(str, self.problems)]))


def check(config: ConfigContainer, *, registry: Registry = default_registry) -> list[Problem]:
    """Every problem of a config, errors first. Needs neither the engine nor a GPU."""
    layout = Layout.of(config)
    problems = [
        *_layout_problems(config, layout),
        *config_problems(config, layout),
        *_plugin_problems(hookspecs.perf_recipes_check, config, registry),
    ]
    return sorted(problems, key=lambda problem: not problem.is_error)


def check_memory(
    config: ConfigContainer, *, registry: Registry = default_registry
) -> list[Problem]:
    """What plugins, such as the planner, say about the memory of a config without errors."""
    return list(_plugin_problems(hookspecs.perf_recipes_check_memory, config, registry))


def require_no_errors(config: ConfigContainer, refusal: str) -> list[Problem]:
    """Return the warnings, or raise a ConfigError that starts with `refusal`."""
    problems = check(config)
    if errors := [problem for problem in problems if problem.is_error]:
        raise ConfigError(refusal, errors)
    return problems


def layout_is_valid(model: Model, layout: Layout) -> bool:
    """Whether a layout passes the layout rules. Looks for no fixes, so it takes microseconds."""
    for test in _LAYOUT_TESTS:  # noqa: SIM110 (the planner's innermost loop; all() is slower)
        if test(model, layout):
            return False
    return True


def config_problems(config: ConfigContainer, layout: Layout) -> Iterator[Problem]:
    for rule in CONFIG_RULES:
        if finding := rule.test(config, layout):
            fixes = (describe_remedies(finding.remedies), finding.advice)
            fix = "; ".join(filter(None, fixes))
            yield Problem(rule.severity, rule.code, finding.message, fix, finding.remedies)


def _layout_problems(config: ConfigContainer, layout: Layout) -> Iterator[Problem]:
    model = config.model
    misfits = [(rule, misfit) for rule in LAYOUT_RULES if (misfit := rule.test(model, layout))]
    failing = {rule.test for rule, _ in misfits}
    for rule, misfit in misfits:
        found = find_remedies(
            model, layout, rule.test, misfit, failing, config.cluster.gpus_per_node
        )
        remedies: list[Remedy] = [as_settings(fields) for fields in found]
        fix = describe_remedies(remedies) or "change the settings that the message names"
        if "global_batch" in misfit.knobs and (scaled := _batch_of_origin(config, layout)):
            remedy, reason = scaled
            fix = f"{describe_remedies([remedy])}, {reason}; or {fix}"
            remedies.insert(0, remedy)
        yield Problem("error", rule.code, misfit.message, fix, tuple(remedies))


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
    hook: Callable[..., Any], config: ConfigContainer, registry: Registry
) -> Iterator[Problem]:
    failures: list[Problem] = []

    def record(plugin: object, failure: str) -> None:
        message = f"the rules of plugin {plugin} did not finish: {failure}"
        failures.append(Problem("warning", "plugin-failed", message, "mend it, or block it"))

    for plugin, problem in registry.plugins.collect(hook, on_failure=record, config=config):
        if isinstance(problem, Problem):
            yield problem
        else:
            plugin.report(failure := f"{hook.__name__} gave {problem!r}, which is no Problem")
            record(plugin, failure)
    yield from failures
