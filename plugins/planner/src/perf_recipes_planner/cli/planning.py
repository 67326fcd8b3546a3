"""`perf-recipes plan`."""

import math
from pathlib import Path

import attrs
import click

from perf_recipes import MAX_COUNT, ConfigContainer, RecipeError, save
from perf_recipes_cli import (
    ConfigRequest,
    Number,
    Profile,
    Resolved,
    cluster_options,
    command,
    config_arguments,
    html_option,
    option,
    output,
    save_option,
)
from perf_recipes_planner.budgets import Budget
from perf_recipes_planner.cli import length, ranking
from perf_recipes_planner.cli.answer import Answer
from perf_recipes_planner.cli.budget import BUDGET, assumptions_for, prices_of, tokens_option
from perf_recipes_planner.cli.budget_page import write_page
from perf_recipes_planner.cli.deadline import about_the_deadline
from perf_recipes_planner.cli.pictures import draw_plan
from perf_recipes_planner.cli.question import Question
from perf_recipes_planner.planning import Candidate
from perf_recipes_planner.real_run import SAVE_INTERVAL
from perf_recipes_preflight import ConfigError, as_overrides, check, set_steps, training_of

_SEARCH = "Search"
_SHARED_WITH_SWEEP = (
    "hf_config", "task", "weights", "data", "tokenizer", "steps", "epochs", "checkpoint_dir",
    "engine", "cluster", "profiles", "calibration",
)  # fmt: skip


def _parse_sizes(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> list[int]:
    words = [word.strip() for each in given for word in each.split(",")]
    if any(len(word) > 1 and word.startswith("0") for word in words[1:]):
        raise click.BadParameter("a comma separates sizes: write 1024, not 1,024")
    return sorted({click.IntRange(1, MAX_COUNT)(word, parameter, context) for word in words})


@command("plan")
@config_arguments(several_gpus=True)
@option(
    "--gpus",
    "sizes",
    group="Cluster",
    multiple=True,
    callback=_parse_sizes,
    metavar="N[,N]",
    help="Plan for N GPUs, or compare several sizes. A benchmark's global batch scales with them; "
    "a real run keeps its own.",
)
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
    help="Save and budget the layout in row N. Default: the best.",
)
@save_option
@tokens_option
@option(
    "--days",
    group=BUDGET,
    type=Number(1e-6, 1e6),
    metavar="N",
    help="Find the fewest GPUs that are expected to train on --tokens within N days.",
)
@option(
    "--price",
    group=BUDGET,
    multiple=True,
    metavar="[TYPE=]PRICE",
    help="Estimate the cost of --tokens at this price for a GPU hour. Give one for each GPU type.",
)
@output.plot_option("speed against memory")
@html_option("the budget for --tokens")
@cluster_options
def plan_command(
    request: ConfigRequest,
    as_json: bool,
    sizes: list[int],
    smallest: bool,
    top: int,
    pick: int,
    save_to: str | None,
    tokens: float | None,
    days: float | None,
    price: tuple[str, ...],
    plot: Path | None,
    html: Path | None,
    profile: Profile,
) -> None:
    """Find the best layouts for a cluster, by estimated speed and by evidence.

    CONFIG is a recipe, a config file or a job folder. The search keeps every setting that you give
    as an override. With --save, --tokens also sets the steps of a run on your own data.
    """
    if sum(map(bool, (sizes, smallest, days))) > 1:
        raise click.UsageError("give either --gpus or --smallest or --days")
    questions = _questions(request, profile, tokens, finds_size=bool(smallest or days))
    question = next(iter(questions.values()))  # They differ only in their GPU type.
    for flag, value in (("--days", days), ("--price", price), ("--html", html)):
        if value and not tokens:
            raise length.refusal(f"{flag} goes with --tokens", question.config)
    prices = prices_of(price, list(questions))
    has_data = question.config.dataset.is_users_own and not question.benchmark
    has_length = length.is_given(request, question.resolved)
    # Only the job can count an epoch's tokens, so a budget of epochs needs --tokens beside them.
    keeps_epochs = has_length and question.config.train.num_epochs
    sets_length = bool(tokens and save_to and has_data and not keeps_epochs)
    if sets_length and has_length:
        raise click.UsageError(
            "with --save, --tokens sets the run's length, and so does --steps; give one of them"
        )
    as_given = attrs.evolve(question.resolved, config=question.benchmark or question.config)
    notes = length.notes(request, as_given, tokens, sets_length=sets_length) if tokens else []

    compares = len(questions) > 1 or len(sizes) > 1
    answers = [
        Answer(
            question=sized,
            found=sized.answer(max(top, pick), smallest=smallest, days=days),
            price=prices.get(gpu),
            sweep_words=_words_for_sweep(request),
            has_length=has_length,
            is_one_of_several=compares,
            pick=1 if compares else pick,
        )
        for gpu, question in questions.items()
        for sized in [question.on(size) for size in sizes] or [question]
    ]
    answers = _cheapest_type_first(answers)
    if as_json:
        _print_json(answers, notes, has_sizes=len(sizes) > 1)
    rows = _rows(answers)
    if not rows:
        question.announce(*(answer.to_save(answer.question.config) for answer in answers))
        raise ConfigError("\n".join(answer.question.why_none(answer.found) for answer in answers))
    if pick > len(rows):
        raise RecipeError(f"--pick {pick}: only {len(rows)} layouts fit")
    answer, candidate = rows[pick - 1]
    question, budget = answer.question, answer.budget(candidate)
    chosen = answer.to_save(candidate.config).copy()

    if sets_length and budget:
        _train_on(chosen, budget, question)
    elif save_to and has_data and budget:
        chosen.checkpoint.save_interval = budget.save_interval
    shown = [each.to_save(other.config) for each, other in rows]
    question.announce(*([chosen] if save_to else shown))
    if question.benchmark:
        output.say("note: for --tokens, the layouts are those of a real run, as with --data.")
    if len(answers) == 1 or save_to:
        output.say(question.about_the_batch(answer.found))
    output.print_problems(check(chosen), stderr=True)
    name, precision = question.config.model.name, question.config.mixed_precision.name
    title = f"{name} on {answer.cluster}, {precision}"
    if not as_json and len(answers) > 1:
        ranking.print_comparison(answers, f"{name}, {precision}")
    elif not as_json:
        ranking.print_ranking(answer, title)
    if len(answers) == 1 and (advice := question.about_fewer_gpus(answer.found)):
        output.say(f"note: {advice}")
    if days:
        notes = [*about_the_deadline(rows[0][0], days), *notes]
    for note in notes:
        (output.say if as_json else output.show)(f"\n{note}")
    if question.resolved.has_started:
        _warn_of_other_training(question.resolved)
    if save_to:
        save(chosen, save_to)
        output.say(f"Saved layout {pick} as {save_to}")
        if question.benchmark:
            output.say("note: that is still a benchmark. For the real run, plan with --data.")
        if question.resolved.resumes_a_run:
            _warn_of_obstacles(question.resolved, chosen)
    if plot:
        draw_plan(answer.found, title, plot)
    if html:
        write_page(answers, days, notes, html)


def _warn_of_other_training(resolved: Resolved) -> None:
    if resolved.config.checkpoint.save != resolved.config.checkpoint.load:
        return  # With a new folder to save in, a run may go on with other settings.
    before, now = training_of(resolved.opened), training_of(resolved.config)
    if keys := sorted(key for key in resolved.typed_keys if before.get(key) != now.get(key)):
        output.say(
            f"warning: with another {' and '.join(keys)}, this is other training, which cannot "
            "resume the run. To start from the run's weights, add --weights and --checkpoint-dir."
        )


def _warn_of_obstacles(resolved: Resolved, chosen: ConfigContainer) -> None:
    if keys := resolved.resume_obstacles(chosen):
        settings = resolved.opened.settings()
        output.say(
            "warning: if this run has saved a checkpoint, this config cannot resume it. For one "
            f"that can, plan with {as_overrides({key: settings.get(key) for key in keys})}"
        )


def _questions(
    request: ConfigRequest, profile: Profile, tokens: float | None, *, finds_size: bool
) -> dict[str, Question]:
    """Return a search for each type in `--gpu`, or one for the config's own type."""
    questions, request = {}, profile.applied_to(request)
    for gpu in (request.gpu or "").split(","):
        on_one_type = attrs.evolve(request, gpu=gpu.strip() or None)
        question = Question.of(on_one_type, profile.calibration, finds_size=finds_size)
        if tokens:
            question = question.with_budget(tokens, assumptions_for(profile, question.resolved))
        questions[question.config.cluster.gpu] = question
    return questions


def _words_for_sweep(request: ConfigRequest) -> tuple[str, ...]:
    """Return the arguments that `sweep` shares with this command, without `--gpus` and `--gpu`."""
    given = click.get_current_context().params
    words = [*([request.source] if request.source else []), *request.overrides]
    for name in _SHARED_WITH_SWEEP:
        for value in given[name] if isinstance(given[name], tuple) else [given[name]]:
            if value is not None:
                words += [f"--{name.replace('_', '-')}", str(value)]
    return tuple(words)


def _print_json(answers: list[Answer], notes: list[str], *, has_sizes: bool) -> None:
    data = {
        each.cluster if has_sizes else each.gpu: ranking.as_data(each) | {"notes": notes}
        for each in answers
    }
    if len(data) > 1:
        output.print_json({"plans": data})
    else:
        output.print_json(*data.values())


def _cheapest_type_first(answers: list[Answer]) -> list[Answer]:
    """GPU types are ranked by money or, without a price, by GPU time. Sizes keep their order."""

    def outlay(answer: Answer) -> float:
        if not answer.found.candidates:
            return math.inf
        if budget := answer.budget(answer.first):
            return budget.gpu_hours if budget.cost is None else budget.cost
        return 1 / answer.first.estimate.tokens_per_second_per_gpu

    types = list(dict.fromkeys(answer.gpu for answer in sorted(answers, key=outlay)))
    return sorted(answers, key=lambda answer: types.index(answer.gpu))


def _rows(answers: list[Answer]) -> list[tuple[Answer, Candidate]]:
    """Return the rows of the table: one cluster's layouts, or the first of each of several."""
    count = None if len(answers) == 1 else 1
    return [(answer, each) for answer in answers for each in answer.found.candidates[:count]]


def _train_on(config: ConfigContainer, budget: Budget, question: Question) -> None:
    """Make the run as long as the budget's, and save as often as that counts on."""
    if question.keeps_its_schedule(budget):
        output.say("note: the saved run keeps its own length and schedule.")
        return
    given = {key: value for key, value in config.settings().items() if key in question.fixed}
    if budget.save_interval != config.checkpoint.save_interval:
        given[SAVE_INTERVAL] = budget.save_interval
    set_steps(config, budget.steps, keep_intervals=question.resolved.continues_a_run)
    config.train.fit_batch_to_data = None  # The steps were counted with this batch.
    config.update(given)
