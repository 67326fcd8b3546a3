"""`check`: will it start?"""

import click

from perf_recipes import save
from perf_recipes_cli import output
from perf_recipes_cli.arguments import config_arguments, save_option
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_preflight import check, check_memory, is_real_run, release_of


@click.command("check")
@config_arguments()
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@save_option
def check_command(request: ConfigRequest, as_json: bool, strict: bool, save_to: str | None) -> None:
    """Find what the engine would refuse, and what would run badly."""
    config = request.config()
    problems = check(config)
    errors = sum(problem.is_error for problem in problems)
    # Training holds more than the benchmark that was tuned to fit.
    if (request.task or is_real_run(config)) and not errors:
        problems += check_memory(config)
    rules = str(release_of(config))
    passes = not (problems if strict else errors)
    if as_json:
        data = {"ok": passes, "rules": rules, "problems": output.problems_as_data(problems)}
        output.print_json(data)
    else:
        output.print_problems(problems)
        counts = f"{_count(errors, 'error')}, {_count(len(problems) - errors, 'warning')}"
        output.show(f"{counts if problems else 'No problems'}, by the rules of {rules}.")
    if save_to and passes:
        save(config, save_to)
    if save_to:
        output.say(f"Saved {save_to}" if passes else f"Did not save {save_to}")
    click.get_current_context().exit(0 if passes else 1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
