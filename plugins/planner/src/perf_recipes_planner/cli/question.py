"""Turning the arguments of `plan` or `sweep` into a search for layouts."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import attrs
import rich.progress

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_cli import ConfigRequest, Resolved, output
from perf_recipes_planner.advice import changes_that_fit
from perf_recipes_planner.budgets import Assumptions, Budget
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cli.calibrating import open_calibration
from perf_recipes_planner.cli.outlay import ROUNDING
from perf_recipes_planner.planning import Plan, Planner, Progress, plan
from perf_recipes_planner.real_run import as_real_run, is_benchmark
from perf_recipes_planner.search.variety import varied
from perf_recipes_planner.sizing import fastest_on_fewer, plan_deadline, plan_smallest
from perf_recipes_preflight import FINE_TUNING_BATCH, KEYS, ConfigError, as_overrides

_CANDIDATES_PER_TRIAL = 6
"""A sweep looks at this many of the best layouts for each trial, to choose trials that differ."""
_CANDIDATES_OF_A_STARTED_RUN = 24
_IN_THE_ANSWER = [
    KEYS[name]
    for name in ("num_gpus", "global_batch", "micro_batch", "tp", "pp", "vp", "cp", "ep", "etp")
]


@attrs.frozen(kw_only=True)
class Question:
    """A search for layouts on one GPU type."""

    resolved: Resolved
    num_gpus: int | None
    batch: int | None
    """The global batch to keep. None lets it scale with the GPUs."""
    calibration: Calibration | None
    has_recipe: bool
    """False for `--hf-config`, which has no layout of its own to compare with."""
    names_gpu: bool
    """Whether the request has a GPU type."""
    tokens: float | None = None
    assumptions: Assumptions = attrs.Factory(Assumptions)
    benchmark: ConfigContainer | None = None
    """The config that was given, if the search is of the real run that it stands for."""

    @classmethod
    def of(
        cls, request: ConfigRequest, calibration: str | None, *, finds_size: bool = False
    ) -> "Question":
        """With `finds_size`, the search will choose the number of GPUs."""
        resolved = attrs.evolve(request, gpus=None).resolve()  # The search does the scaling.
        resolved.take_checkpoints_along()
        config, train = resolved.config, resolved.config.train
        batch = None
        if resolved.batch_is_given:
            batch = train.global_batch_size
        elif resolved.becomes_fine_tuning:
            # The task's batch is for any number of GPUs, so leave the search nothing to scale.
            train.global_batch_size = FINE_TUNING_BATCH
            batch = FINE_TUNING_BATCH if finds_size else None
        else:
            samples = (resolved.opened if resolved.is_stage else config).train.global_batch_size
            tokens_per_step = samples * resolved.opened.model.seq_length
            train.global_batch_size = max(1, round(tokens_per_step / config.model.seq_length))
            if resolved.continues_a_run:
                batch = train.global_batch_size
        question = cls(
            resolved=resolved,
            num_gpus=None,
            batch=batch,
            calibration=open_calibration(calibration, config),
            has_recipe=not request.hf_config,
            names_gpu=bool(request.gpu),
        )
        return question.on(request.gpus)

    def on(self, num_gpus: int | None) -> "Question":
        """Return the question for this many GPUs."""
        resolved = self.resolved
        if num_gpus and resolved.becomes_fine_tuning and not resolved.batch_is_given:
            resolved = attrs.evolve(resolved, config=resolved.config.copy())
            resolved.config.cluster.num_gpus = num_gpus
        return attrs.evolve(self, resolved=resolved, num_gpus=num_gpus)

    def with_budget(self, tokens: float, assumptions: Assumptions) -> "Question":
        """Return the question for a real run of `tokens`."""
        resolved = attrs.evolve(self.resolved, config=as_real_run(self.config, self.fixed))
        benchmark = self.config if is_benchmark(self.config) else None
        return attrs.evolve(
            self, resolved=resolved, tokens=tokens, assumptions=assumptions, benchmark=benchmark
        )

    @property
    def config(self) -> ConfigContainer:
        return self.resolved.config

    @property
    def fixed(self) -> set[str]:
        """The settings that the user gave, which the search must keep."""
        return self.resolved.typed_keys

    def keeps_its_schedule(self, budget: Budget) -> bool:
        """A budget for the rest of a run that has started must not shorten that run."""
        steps, run = self.config.train.train_iters, self.resolved.opened
        has_its_batch = budget.config.train.global_batch_size == run.train.global_batch_size
        if self.resolved.has_started and has_its_batch:
            return steps is None or budget.steps <= steps * (1 + ROUNDING)
        return self.resolved.resumes_a_run and budget.steps == steps

    def answer(self, top: int, *, smallest: bool = False, days: float | None = None) -> Plan:
        """Search for the `top` best layouts. `days` is a deadline for the tokens.

        A run that has started gets only layouts that can resume it.
        """
        # Those that cannot resume are dropped, and the rows must not depend on `top`.
        count = max(top, _CANDIDATES_OF_A_STARTED_RUN) if self.resolved.has_started else top
        search = functools.partial(self._search, count, smallest=smallest, days=days)
        found, kept = self._resuming(search)
        if kept:
            output.say(f"note: to resume from its checkpoints, the run keeps {', '.join(kept)}.")
        if found.tight and not (smallest or days):
            output.say(
                f"warning: {found.reason}\nRow 1 is tight: try a few steps before you rely on it."
            )
            return attrs.evolve(found, candidates=[found.tight], reason="")
        if not self.resolved.has_started:
            return found
        best, others = found.candidates[:1], found.candidates[1:]
        resumable = (one for one in others if not self.resolved.resume_obstacles(one.config))
        return attrs.evolve(found, candidates=[*best, *itertools.islice(resumable, top - 1)])

    def quiet_answer(self, *, days: float | None = None) -> Plan:
        """Search for the first layout alone, to compare an answer with. Nothing is printed."""
        return self._resuming(functools.partial(self._search, 1, smallest=False, days=days))[0]

    def about_fewer_gpus(self, found: Plan) -> str:
        """Say so if a few fewer GPUs are as fast. A batch that is kept suits some sizes badly."""
        if not (self.num_gpus and self.batch) or found.own or found.lacks_memory:
            return ""

        def search(fixed: set[str]) -> Plan:
            planner = Planner(
                self.config,
                gpu=None,
                batch=self.batch,
                fixed=fixed,
                keep_batch=False,
                calibration=self.calibration,
                started_as=self._started_as,
            )
            return fastest_on_fewer(planner, found) or attrs.evolve(found, candidates=[])

        smaller, _ = self._resuming(search)
        if not smaller.candidates:
            return ""
        layout = output.describe_layout(smaller.candidates[0].config)
        keeps = "can resume the run" if self.resolved.has_started else "keeps the batch"
        text = (
            f"Of at most {found.num_gpus} GPUs, the fastest that {keeps} is "
            f"--gpus {smaller.num_gpus}, with {layout}."
        )
        if not found.candidates:
            return text
        seconds = found.candidates[0].estimate.step_seconds
        gain = seconds / smaller.candidates[0].estimate.step_seconds - 1
        return f"{text} In total, it is an estimated {gain:.0%} faster than {found.num_gpus} GPUs."

    def why_none(self, found: Plan) -> str:
        """The fixes of a layout's errors would mislead where only the size is at fault."""
        if not (advice := self.about_fewer_gpus(found)):
            return found.reason
        return f"{found.reason.splitlines()[0]} {advice}"

    @property
    def _started_as(self) -> ConfigContainer | None:
        return self.resolved.opened if self.resolved.has_started else None

    def _resuming(self, search: Callable[[set[str]], Plan]) -> tuple[Plan, list[str]]:
        """Search until the first layout can resume the run. Also return what had to be kept."""
        found, kept = search(self.fixed), list[str]()
        while found.candidates and self.resolved.has_started:
            obstacles = self.resolved.resume_obstacles(found.candidates[0].config)
            if not (new := [key for key in obstacles if key not in kept]):
                break
            kept += new
            found = search({*self.fixed, *kept})
        return found, kept

    def _search(self, top: int, fixed: set[str], *, smallest: bool, days: float | None) -> Plan:
        search = functools.partial(plan, self.config, self.num_gpus)
        if self.tokens and days:
            search = functools.partial(
                plan_deadline, self.config, self.tokens, days, assumptions=self.assumptions
            )
        elif smallest:
            search = functools.partial(plan_smallest, self.config)
        with _progress_bar() as progress:
            found = search(
                global_batch_size=self.batch,
                top=top,
                fixed=fixed,
                progress=progress,
                calibration=self.calibration,
                keep_batch=False,  # `batch` has settled that.
                started_as=self._started_as,
            )
        if found.lacks_memory:
            larger = "" if smallest or days else " --smallest looks for a cluster that fits."
            found = attrs.evolve(
                found, reason=found.reason + larger + self._ways_out(found.num_gpus)
            )
        return found if self.has_recipe else attrs.evolve(found, own=None)

    def layouts_to_try(
        self, count: int, rows: Sequence[int] = ()
    ) -> list[tuple[ConfigContainer, float]]:
        """Return the configs for a sweep, each with its estimated tokens/s per GPU.

        With `rows`, they are those in these rows of the plan, from 1.
        """
        found = self.answer(max(rows, default=_CANDIDATES_PER_TRIAL * count))
        if not found.candidates:
            self.announce()
            raise ConfigError(found.reason)
        if max(rows, default=0) > (last := len(found.candidates)):
            raise RecipeError(f"--pick names row {max(rows)}, but the plan ends at row {last}")
        picked = [found.candidates[row - 1] for row in rows]
        chosen = picked or varied(found.candidates, count, self.calibration)
        self.announce(*(candidate.config for candidate in chosen))
        output.say(self.about_the_batch(found))
        return [(one.config, one.estimate.tokens_per_second_per_gpu) for one in chosen]

    def announce(self, *results: ConfigContainer) -> None:
        """Tell the user the changes that the results share. Only the search knows which stay."""
        self.resolved.announce(*results, leaving_out=_IN_THE_ANSWER)

    def about_the_batch(self, found: Plan) -> str:
        """Return the global batch that a plan uses, and why if the user did not choose it."""
        batch, opened = found.global_batch_size, self.resolved.opened
        if batch != found.wanted_batch:
            return f"Global batch: {batch}, the nearest to {found.wanted_batch} that works."
        reasons = []
        if batch != self.config.train.global_batch_size:
            reasons.append("with the GPUs")
        follows_sequence = not (self.resolved.batch_is_given or self.resolved.becomes_fine_tuning)
        if follows_sequence and self.config.model.seq_length != opened.model.seq_length:
            reasons.append("for the sequence length")
        if not reasons and self.resolved.continues_a_run and not self.resolved.batch_is_given:
            return f"Global batch: {batch}, which a real run keeps."
        if not reasons:
            return f"Global batch: {batch}."
        return (
            f"Global batch: {batch}, scaled {' and '.join(reasons)}. "
            "To keep another, give train.global_batch_size=N."
        )

    def _ways_out(self, num_gpus: int) -> str:
        ways = changes_that_fit(self.config, num_gpus, self.fixed)
        if not ways:
            return " No change of optimizer or precision is enough."
        lines = "".join(f"\n  {as_overrides(changes)}" for changes in ways)
        return f"\nA layout fits with any one of these, which change how the model trains:{lines}"


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    screen = output.console(stderr=True)
    with rich.progress.Progress(
        console=screen, transient=True, disable=not screen.is_terminal
    ) as bar:
        task = bar.add_task("Searching", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
