"""What `plan` has found for one cluster, and the sweep that would test it."""

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_cli import output, shell_word
from perf_recipes_planner.budgets import Budget, Course
from perf_recipes_planner.candidates import HAVE_RUN, gain
from perf_recipes_planner.cli.question import Question
from perf_recipes_planner.planning import Candidate, Plan
from perf_recipes_planner.real_run import SAVE_INTERVAL, STAND_IN, on_data_of

_MOST_TRIALS = 4


@attrs.frozen(kw_only=True)
class Answer:
    question: Question
    found: Plan
    price: float | None
    sweep_words: tuple[str, ...]
    """The arguments that give `sweep` the same config and profile, without the cluster's size."""
    has_length: bool
    """Whether those say how long the run is."""
    is_one_of_several: bool
    """Whether other clusters stand beside it."""
    pick: int
    """The row whose budget is given."""

    @property
    def gpu(self) -> str:
        return self.question.config.cluster.gpu

    @property
    def cluster(self) -> str:
        return f"{self.found.num_gpus} x {self.gpu}"

    @property
    def first(self) -> Candidate:
        return self.found.candidates[0]

    @property
    def picked(self) -> Candidate:
        return self.found.candidates[self.pick - 1]

    def budget(self, candidate: Candidate) -> Budget | None:
        """Return None without `--tokens`."""
        question = self.question
        if question.tokens is None:
            return None
        course = Course(candidate.config, question.tokens, question.assumptions)
        measurement = candidate.support.measurement
        return course.budget(candidate.config, candidate.estimate, self.price, measurement)

    def to_save(self, config: ConfigContainer) -> ConfigContainer:
        """Return a config of the search without any stand-in for the data."""
        benchmark = self.question.benchmark
        return on_data_of(benchmark, config) if benchmark else config

    def own_row(self) -> int | None:
        """Return the row of the config's own layout, if it is one of the candidates."""
        own, rows = self.found.own, enumerate(self.found.candidates, 1)
        return next((row for row, each in rows if own and _look_alike(each, own)), None)

    def rows_to_settle(self) -> list[int]:
        """Return the first row and those that may really be faster, or none if it has no rival."""
        first, rivals = self.first, []
        for row, other in enumerate(self.found.candidates[1:], 2):
            is_bolder = other.is_gamble and gain(other, first) > 0
            is_firmer = other.support.has_a_good_run and first.support.level not in HAVE_RUN
            if is_bolder or is_firmer or (first.is_gamble and row == 2):
                rivals.append(row)
        if 1 < self.pick <= len(self.found.candidates) and self.picked.is_gamble:
            rivals.insert(0, self.pick)
        rows = list(dict.fromkeys([1, *rivals]))[:_MOST_TRIALS]
        return sorted(rows) if rivals or first.is_gamble else []

    def sweep_command(self) -> list[str]:
        """Return the quoted words of the command that measures `rows_to_settle`, if any."""
        if not (self.found.candidates and (rows := self.rows_to_settle())):
            return []
        question, words = self.question, list(self.sweep_words)
        resolved = question.resolved
        if question.batch and resolved.becomes_fine_tuning and not resolved.batch_is_given:
            words.append(f"train.global_batch_size={question.batch}")  # Or it might move.
        budget = self.budget(self.first)
        if budget and budget.save_interval != budget.config.checkpoint.save_interval:
            words.append(f"{SAVE_INTERVAL}={budget.save_interval}")
        if budget and not (self.has_length or question.keeps_its_schedule(budget)):
            if question.config.train.fit_batch_to_data:
                words.append("train.fit_batch_to_data=null")
            words += ["--steps", str(budget.steps)]  # For the config that `report` saves.
        if question.benchmark:
            words += ["--data", STAND_IN]
            if question.config.tokenizer.tokenizer_model == STAND_IN:
                words += ["--tokenizer", STAND_IN]
        if "cluster.num_gpus" not in question.fixed:
            words += ["--gpus", str(self.found.num_gpus)]
        if question.names_gpu:
            words += ["--gpu", self.gpu]
        folder = f"trials-{self.found.num_gpus}-{self.gpu}" if self.is_one_of_several else "trials"
        words += ["--pick", ",".join(map(str, rows)), "--out", folder]
        return ["perf-recipes", "sweep", *map(shell_word, words)]

    def about_the_sweep(self) -> str:
        *others, last = map(str, self.rows_to_settle())
        rows = f"rows {', '.join(others)} and {last}" if others else f"row {last}"
        data = f", with your own for {STAND_IN}" if self.question.benchmark else ""
        return f"To settle it, measure {rows}{data}:"


def _look_alike(first: Candidate, second: Candidate) -> bool:
    layouts = {output.describe_layout(each.config) for each in (first, second)}
    return len(layouts) == 1 and first.estimate.step_seconds == second.estimate.step_seconds


def evidence_of(candidate: Candidate) -> str:
    return "gamble" if candidate.is_gamble else candidate.support.level


def measured_speed(candidate: Candidate) -> str:
    run = candidate.support.measurement
    is_its_own = not candidate.support.has_other_recompute
    return f"{run.tokens_per_second_per_gpu:,.0f}" if run and is_its_own else "-"
