"""`perf-recipes plan`."""

import math
from collections.abc import Collection
from pathlib import Path

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, save
from perf_recipes_cli import (
    ConfigRequest,
    Number,
    Profile,
    cluster_options,
    config_arguments,
    differences,
    output,
    save_option,
    say_changes,
)
from perf_recipes_planner.cli import ranking
from perf_recipes_planner.cli.budget import prices_of, tokens_option
from perf_recipes_planner.cli.pictures import draw_plan
from perf_recipes_planner.cli.question import Question
from perf_recipes_planner.planning import Plan
from perf_recipes_preflight import KEYS, ConfigError, check, set_steps

_IN_THE_TABLE = [
    KEYS[name]
    for name in ("num_gpus", "global_batch", "micro_batch", "tp", "pp", "vp", "cp", "ep", "etp")
]
_LENGTHS = {"steps", "epochs", "train.train_iters", "train.num_epochs"}


@click.command("plan")
@config_arguments(several_gpus=True)
@click.option("--smallest", is_flag=True, help="Find the fewest GPUs that fit.")
@click.option("--top", type=click.IntRange(1, 1000), default=5, metavar="N", help="Default: 5.")
@click.option("--pick", type=click.IntRange(1, 1000), default=1, metavar="N", help="Which to save.")
@save_option
@tokens_option
@click.option(
    "--days", type=Number(1e-6, 1e6), metavar="N", help="Find the fewest GPUs that finish in time."
)
@click.option(
    "--price", multiple=True, metavar="[TYPE=]PRICE", help="Of a GPU hour. With --tokens."
)
@output.plot_option("speed against memory")
@cluster_options
def plan_command(
    request: ConfigRequest,
    as_json: bool,
    smallest: bool,
    top: int,
    pick: int,
    save_to: str | None,
    tokens: float | None,
    days: float | None,
    price: tuple[str, ...],
    plot: Path | None,
    profile: Profile,
) -> None:
    """Find the best layouts for a cluster. A setting that you give stays as it is."""
    if sum(map(bool, (request.gpus, smallest, days))) > 1:
        raise click.UsageError("give either --gpus or --smallest or --days")
    if (days or price) and not tokens:
        raise click.UsageError(f"{'--days' if days else '--price'} goes with --tokens")
    request, questions = profile.applied_to(request), {}
    for given in (request.gpu or "").split(","):
        on_it = attrs.evolve(request, gpu=given.strip() or None)
        question = Question.of(on_it, profile.calibration, finds_size=bool(smallest or days))
        questions[question.config.cluster.gpu] = question
    prices = prices_of(price, list(questions))
    sets_length = bool(tokens and save_to and question.config.dataset.is_users_own)
    if sets_length and _LENGTHS & {*request.training, *question.fixed}:
        raise click.UsageError("--tokens sets the steps of the saved run; give only one of them")

    deadline = (tokens, days) if tokens and days else None
    plans = {
        gpu: question.answer(max(top, pick), smallest=smallest, deadline=deadline)
        for gpu, question in questions.items()
    }
    plans = dict(sorted(plans.items(), key=lambda item: _cost(item[1], prices.get(item[0]))))
    if as_json:
        data = {
            gpu: ranking.as_data(found, tokens, prices.get(gpu)) for gpu, found in plans.items()
        }
        output.print_json({"plans": data} if len(data) > 1 else data.popitem()[1])
    gpu, chosen = _picked(plans, pick)
    question, found = questions[gpu], plans[gpu]

    config = question.config
    if sets_length:
        _train_on(chosen, tokens or 0, question.fixed)
    if len(plans) == 1 or save_to:
        output.say(ranking.about_the_batch(found, config))
    if save_to:
        changed = differences(config, chosen)
        say_changes({key: changed[key] for key in changed if key not in _IN_THE_TABLE}, "planned")
    output.print_problems(check(chosen), stderr=True)
    name, precision = config.model.name, config.mixed_precision.name
    title = f"{name} on {found.num_gpus} x {gpu}, {precision}"
    if not as_json and len(plans) > 1:
        ranking.print_comparison(plans, f"{name}, {precision}", tokens, prices)
    elif not as_json:
        ranking.print_ranking(found, title, tokens, prices.get(gpu), has_recipe=question.has_recipe)
    if save_to:
        save(chosen, save_to)
        output.say(f"Saved layout {pick} as {save_to}")
    if plot:
        draw_plan(found, title, plot)


def _cost(found: Plan, price: float | None) -> float:
    """Of a token: in money, or without a price in GPU time."""
    if not found.candidates:
        return math.inf
    return (1 if price is None else price) / found.candidates[0].estimate.tokens_per_second_per_gpu


def _picked(plans: dict[str, Plan], pick: int) -> tuple[str, ConfigContainer]:
    """The rows are one GPU type's layouts, or the best of each of several types."""
    rows = [
        (gpu, candidate.config)
        for gpu, found in plans.items()
        for candidate in (found.candidates if len(plans) == 1 else found.candidates[:1])
    ]
    if not rows:
        raise ConfigError("\n".join(found.reason for found in plans.values()))
    if pick > len(rows):
        raise RecipeError(f"--pick {pick}: only {len(rows)} layouts fit")
    return rows[pick - 1]


def _train_on(config: ConfigContainer, tokens: float, fixed: Collection[str]) -> None:
    """Make the run as long as `tokens`, at the batch that the plan chose."""
    given = {key: value for key, value in config.settings().items() if key in fixed}
    set_steps(
        config, math.ceil(tokens / (config.train.global_batch_size * config.model.seq_length))
    )
    config.update(given)
