"""From a command line to a search."""

import contextlib
import functools
from collections.abc import Iterator

import attrs
import rich.progress

from perf_recipes import ConfigContainer
from perf_recipes_cli import ConfigRequest, output
from perf_recipes_planner.advice import changes_that_fit
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cli.calibrating import open_calibration
from perf_recipes_planner.cli.ranking import about_the_batch
from perf_recipes_planner.planning import Plan, Progress, plan
from perf_recipes_planner.search.variety import varied
from perf_recipes_planner.sizing import plan_deadline, plan_smallest
from perf_recipes_preflight import FINE_TUNING_BATCH, ConfigError, as_overrides

_CHOICES_FOR_A_TRIAL = 6


@attrs.frozen(kw_only=True)
class Question:
    config: ConfigContainer
    fixed: set[str]
    num_gpus: int | None
    batch: int | None
    """None lets it scale with the GPUs."""
    calibration: Calibration | None
    has_recipe: bool

    @classmethod
    def of(
        cls, request: ConfigRequest, calibration: str | None, *, finds_size: bool = False
    ) -> "Question":
        resolved = attrs.evolve(request, gpus=None).resolve()
        config, train = resolved.config, resolved.config.train
        batch = train.global_batch_size if resolved.batch_is_given else None
        if batch is None and not resolved.becomes_fine_tuning:
            tokens = train.global_batch_size * resolved.opened.model.seq_length
            train.global_batch_size = max(1, round(tokens / config.model.seq_length))
        resolved.announce_briefly()
        if batch is None and resolved.becomes_fine_tuning:
            train.global_batch_size = FINE_TUNING_BATCH
            config.cluster.num_gpus = (
                request.gpus or config.cluster.num_gpus
            )  # So it is not scaled.
            batch = FINE_TUNING_BATCH if finds_size else None
        return cls(
            config=config,
            fixed=resolved.typed_keys,
            num_gpus=request.gpus,
            batch=batch,
            calibration=open_calibration(calibration, config),
            has_recipe=not request.hf_config,
        )

    def answer(
        self, top: int, *, smallest: bool = False, deadline: tuple[float, float] | None = None
    ) -> Plan:
        """`deadline` is tokens and days."""
        search = functools.partial(plan, self.config, self.num_gpus)
        if deadline:
            search = functools.partial(plan_deadline, self.config, *deadline)
        elif smallest:
            search = functools.partial(plan_smallest, self.config)
        with _progress_bar() as progress:
            found = search(
                global_batch_size=self.batch,
                top=top,
                fixed=self.fixed,
                progress=progress,
                calibration=self.calibration,
            )
        if found.reason.startswith("nothing fits"):
            found = attrs.evolve(found, reason=found.reason + self._ways_out(found.num_gpus))
        return found if self.has_recipe else attrs.evolve(found, own=None)

    def layouts_to_try(self, count: int) -> list[tuple[ConfigContainer, float]]:
        found = self.answer(_CHOICES_FOR_A_TRIAL * count)
        if not found.candidates:
            raise ConfigError(found.reason)
        output.say(about_the_batch(found, self.config))
        chosen = varied(found.candidates, count)
        return [(one.config, one.estimate.tokens_per_second_per_gpu) for one in chosen]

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
