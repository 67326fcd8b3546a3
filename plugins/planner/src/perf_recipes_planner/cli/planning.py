"""`perf-recipes plan`."""

import math
from pathlib import Path

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, save
from perf_recipes_cli import (
    ConfigRequest,
    Number,
    Profile,
    Resolved,
    cluster_options,
    command,
    config_arguments,
    option,
    output,
    save_option,
)
from perf_recipes_planner.cli import ranking
from perf_recipes_planner.cli.budget import BUDGET, prices_of, tokens_option
from perf_recipes_planner.cli.pictures import draw_plan
from perf_recipes_planner.cli.question import Question
from perf_recipes_planner.planning import Plan
from perf_recipes_preflight import ConfigError, as_overrides, check, set_steps

_SEARCH = "Search"
_LENGTHS = {"steps", "epochs", "train.train_iters", "train.num_epochs"}


@command("plan")
@config_arguments(several_gpus=True)
@option("--smallest", group=_SEARCH, is_flag=True, help="Find the fewest GPUs on which it fits.")
@option(
    "--top",
    group=_SEARCH,
    type=click.IntRange(1, 1000),
    default=5,
    metavar="N",
    help="Show the N best layouts. Default: 5.",
)
@option(
    "--pick",
    group=_SEARCH,
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Make --save write the layout in row N. Default: the best.",
)
@save_option
@tokens_option
@option(
    "--days",
    group=BUDGET,
    type=Number(1e-6, 1e6),
    metavar="N",
    help="Find the fewest GPUs that train on --tokens within N days.",
)
@option(
    "--price",
    group=BUDGET,
    multiple=True,
    metavar="[TYPE=]PRICE",
    help="Estimate the cost of --tokens at this price for a GPU hour. Give one for each GPU type.",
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
    """Find the fastest layouts that fit a cluster.

    CONFIG is a recipe, a config file or a job folder. The search keeps every setting that you give
    as an override. With --save, --tokens also sets the steps of a run on your own data.
    """
    if sum(map(bool, (request.gpus, smallest, days))) > 1:
        raise click.UsageError("give either --gpus or --smallest or --days")
    if (days or price) and not tokens:
        raise click.UsageError(f"{'--days' if days else '--price'} goes with --tokens")
    questions = _questions(profile.applied_to(request), profile, finds_size=bool(smallest or days))
    question = next(iter(questions.values()))  # They differ only in their GPU type.
    prices = prices_of(price, list(questions))
    sets_length = bool(tokens and save_to and question.config.dataset.is_users_own)
    if sets_length and _LENGTHS & {*request.training, *question.fixed}:
        raise click.UsageError("--tokens sets the steps of the saved run; give only one of them")

    deadline = (tokens, days) if tokens and days else None
    plans = {
        gpu: question.answer(max(top, pick), smallest=smallest, deadline=deadline)
        for gpu, question in questions.items()
    }
    plans = dict(
        sorted(plans.items(), key=lambda item: _cost_per_token(item[1], prices.get(item[0])))
    )
    if as_json:
        _print_json(plans, tokens, prices)
    rows = _rows(plans)
    if not rows:
        question.announce(*(each.config for each in questions.values()))
        raise ConfigError("\n".join(found.reason for found in plans.values()))
    if pick > len(rows):
        raise RecipeError(f"--pick {pick}: only {len(rows)} layouts fit")
    gpu, chosen = rows[pick - 1]
    question, found = questions[gpu], plans[gpu]

    if sets_length:
        _train_on(chosen, tokens or 0, question)
    if save_to:
        question.announce(chosen)
    else:
        question.announce(*(config for _, config in rows))
    if len(plans) == 1 or save_to:
        output.say(question.about_the_batch(found))
    output.print_problems(check(chosen), stderr=True)
    name, precision = question.config.model.name, question.config.mixed_precision.name
    title = f"{name} on {found.num_gpus} x {gpu}, {precision}"
    if not as_json and len(plans) > 1:
        ranking.print_comparison(plans, f"{name}, {precision}", tokens, prices)
    elif not as_json:
        ranking.print_ranking(found, title, tokens, prices.get(gpu), has_recipe=question.has_recipe)
    if save_to:
        save(chosen, save_to)
        output.say(f"Saved layout {pick} as {save_to}")
        if question.resolved.resumes_a_run:
            _warn_of_obstacles(question.resolved, chosen)
    if plot:
        draw_plan(found, title, plot)


def _warn_of_obstacles(resolved: Resolved, chosen: ConfigContainer) -> None:
    if keys := resolved.resume_obstacles(chosen):
        settings = resolved.opened.settings()
        output.say(
            "warning: if this run has saved a checkpoint, this config cannot resume it. For one "
            f"that can, plan with {as_overrides({key: settings.get(key) for key in keys})}"
        )


def _questions(
    request: ConfigRequest, profile: Profile, *, finds_size: bool
) -> dict[str, Question]:
    """Return a search for each type in `--gpu`, or one for the config's own type."""
    questions = {}
    for gpu in (request.gpu or "").split(","):
        on_one_type = attrs.evolve(request, gpu=gpu.strip() or None)
        question = Question.of(on_one_type, profile.calibration, finds_size=finds_size)
        questions[question.config.cluster.gpu] = question
    return questions


def _print_json(plans: dict[str, Plan], tokens: float | None, prices: dict[str, float]) -> None:
    data = {gpu: ranking.as_data(found, tokens, prices.get(gpu)) for gpu, found in plans.items()}
    if len(data) > 1:
        output.print_json({"plans": data})
    else:
        output.print_json(*data.values())


def _cost_per_token(found: Plan, price: float | None) -> float:
    """Return a figure to rank GPU types by: money or, without a price, GPU time."""
    if not found.candidates:
        return math.inf
    return (1 if price is None else price) / found.candidates[0].estimate.tokens_per_second_per_gpu


def _rows(plans: dict[str, Plan]) -> list[tuple[str, ConfigContainer]]:
    """Return the rows of the table: one GPU type's layouts, or the best of each of several."""
    return [
        (gpu, candidate.config)
        for gpu, found in plans.items()
        for candidate in (found.candidates if len(plans) == 1 else found.candidates[:1])
    ]


def _train_on(config: ConfigContainer, tokens: float, question: Question) -> None:
    """Make the run as long as `tokens`, at the batch that the plan chose."""
    steps = math.ceil(tokens / (config.train.global_batch_size * config.model.seq_length))
    is_saved_run = question.resolved.continues_a_run
    if question.resolved.resumes_a_run and steps == config.train.train_iters:
        return  # Its schedule is its own.
    given = {key: value for key, value in config.settings().items() if key in question.fixed}
    set_steps(config, steps, keep_intervals=is_saved_run)
    config.update(given)
