"""`check`: whether the engine would start a config."""

from typing import Any

import attrs
import click

from perf_recipes import RecipeError, save
from perf_recipes_cli import failures, output
from perf_recipes_cli.arguments import config_arguments, save_option
from perf_recipes_cli.help_groups import command, option
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import check, check_memory, is_real_run, release_of


@command("check")
@config_arguments(metavar="CONFIG...")
@option("--strict", is_flag=True, help="Exit with 1 for warnings too, not only for errors.")
@save_option
def check_command(request: ConfigRequest, as_json: bool, strict: bool, save_to: str | None) -> None:
    """Find what the engine would refuse, or would run badly.

    Each CONFIG is a recipe, a config file or a job folder. Overrides and options apply to all of
    them. --save writes a config only if it passes.
    """
    one_request, more_sources = request.without_paths()
    if more_sources and request.source is not None:
        if save_to:
            raise click.UsageError("--save goes with one config")
        sources = [request.source, *more_sources]
        status = _check_each(one_request, sources, as_json=as_json, strict=strict)
    else:
        verdict = _check(request, as_json=as_json, strict=strict, save_to=save_to)
        if as_json:
            output.print_json(verdict)
        status = 0 if verdict["ok"] else failures.CANNOT_RUN
    click.get_current_context().exit(status)


def _check_each(request: ConfigRequest, sources: list[str], *, as_json: bool, strict: bool) -> int:
    """Check every config, even after one that cannot be opened. Return the worst exit status."""
    verdicts, statuses = [], []
    for source in sources:
        if as_json:
            output.say(f"{source}:")
        else:
            output.show(f"{source}:", bold=True)
        try:
            verdict = _check(attrs.evolve(request, source=source), as_json=as_json, strict=strict)
            statuses.append(0 if verdict["ok"] else failures.CANNOT_RUN)
        except (RecipeError, OSError, UnicodeError) as error:
            failure = failures.Failure.of(error)
            failure.say()
            verdict = failure.as_data()
            statuses.append(failure.exit_status)
        verdicts.append({"config": source, **verdict})
    if as_json:
        output.print_json({"ok": not any(statuses), "configs": verdicts})
    else:
        output.show(f"\nPassed: {statuses.count(0)} of {len(sources)} configs.")
    return max(statuses)


def _check(
    request: ConfigRequest, *, as_json: bool, strict: bool, save_to: str | None = None
) -> dict[str, Any]:
    """Check one config, print its problems unless `as_json`, and return the verdict as data."""
    config = request.config()
    problems = check(config)
    errors = sum(problem.is_error for problem in problems)
    # Training holds more memory than the benchmark that was tuned to fit.
    if (request.task or is_real_run(config)) and not errors:
        problems += check_memory(config)
    rules = str(release_of(config))
    passes = not problems if strict else not errors
    if not as_json:
        output.print_problems(problems)
        warnings = len(problems) - errors
        counts = f"{output.counted(errors, 'error')}, {output.counted(warnings, 'warning')}"
        output.show(f"{counts if problems else 'No problems'}, by the rules of {rules}.")
    if save_to and passes:
        save(config, save_to)
        output.say(f"Saved {save_to}")
    elif save_to:
        output.say(f"Did not save {save_to}")
    return {"ok": passes, "rules": rules, "problems": output.problems_as_data(problems)}
