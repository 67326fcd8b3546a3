"""Turning the arguments of `plan` or `sweep` into a search for layouts."""

import contextlib
import functools
from collections.abc import Iterator

import attrs
import rich.progress

from perf_recipes import ConfigContainer
from perf_recipes_cli import ConfigRequest, Resolved, output
from perf_recipes_planner.advice import changes_that_fit
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cli.calibrating import open_calibration
from perf_recipes_planner.planning import Plan, Progress, plan
from perf_recipes_planner.search.variety import varied
from perf_recipes_planner.sizing import plan_deadline, plan_smallest
from perf_recipes_preflight import FINE_TUNING_BATCH, KEYS, ConfigError, as_overrides

_CANDIDATES_PER_TRIAL = 6
"""A sweep looks at this many of the best layouts for each trial, to choose trials that differ."""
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
            config.cluster.num_gpus = request.gpus or config.cluster.num_gpus
            batch = FINE_TUNING_BATCH if finds_size else None
        else:
            samples = (resolved.opened if resolved.is_stage else config).train.global_batch_size
            tokens_per_step = samples * resolved.opened.model.seq_length
            train.global_batch_size = max(1, round(tokens_per_step / config.model.seq_length))
            if resolved.continues_a_run:
                batch = train.global_batch_size
        return cls(
            resolved=resolved,
            num_gpus=request.gpus,
            batch=batch,
            calibration=open_calibration(calibration, config),
            has_recipe=not request.hf_config,
        )

    @property
    def config(self) -> ConfigContainer:
        return self.resolved.config

    @property
    def fixed(self) -> set[str]:
        """The settings that the user gave, which the search must keep."""
        return self.resolved.typed_keys

    def answer(
        self, top: int, *, smallest: bool = False, deadline: tuple[float, float] | None = None
    ) -> Plan:
        """Search for the `top` best layouts. `deadline` is a number of tokens and of days.

        A run that has started gets only layouts that can resume it.
        """
        search = functools.partial(self._search, top, smallest=smallest, deadline=deadline)
        found, kept = search(self.fixed), list[str]()
        if not self.resolved.has_started:
            return found
        while found.candidates:
            obstacles = self.resolved.resume_obstacles(found.candidates[0].config)
            if not (new := [key for key in obstacles if key not in kept]):
                break
            kept += new
            found = search({*self.fixed, *kept})
        if kept:
            output.say(f"note: to resume from its checkpoints, the run keeps {', '.join(kept)}.")
        best, others = found.candidates[:1], found.candidates[1:]
        resumable = [one for one in others if not self.resolved.resume_obstacles(one.config)]
        return attrs.evolve(found, candidates=best + resumable)

    def _search(
        self, top: int, fixed: set[str], *, smallest: bool, deadline: tuple[float, float] | None
    ) -> Plan:
        search = functools.partial(plan, self.config, self.num_gpus)
        if deadline:
            search = functools.partial(plan_deadline, self.config, *deadline)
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
            )
        if found.reason.startswith("nothing fits"):
            found = attrs.evolve(found, reason=found.reason + self._ways_out(found.num_gpus))
        return found if self.has_recipe else attrs.evolve(found, own=None)

    def layouts_to_try(self, count: int) -> list[tuple[ConfigContainer, float]]:
        """Return the configs for a sweep, each with its estimated tokens/s per GPU."""
        found = self.answer(_CANDIDATES_PER_TRIAL * count)
        if not found.candidates:
            self.announce()
            raise ConfigError(found.reason)
        chosen = varied(found.candidates, count)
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
