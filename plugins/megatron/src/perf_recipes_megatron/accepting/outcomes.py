"""The verdict on each job of a suite."""

import contextlib
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from perf_recipes import ConfigContainer, RecipeError, load
from perf_recipes_megatron.accepting.differences import changes_from_recipe
from perf_recipes_megatron.accepting.floors import Floor, floor_of
from perf_recipes_megatron.accepting.folder import Entry
from perf_recipes_megatron.accepting.hosts import expand_hosts
from perf_recipes_megatron.accepting.node_check.history import settings_of_last_run
from perf_recipes_megatron.accepting.node_check.judging import judge_nodes
from perf_recipes_megatron.accepting.node_check.results import read_results
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict
from perf_recipes_megatron.accepting.queueing import awaited_job
from perf_recipes_megatron.launching.folder import read_record
from perf_recipes_megatron.launching.job import CONFIG_FILE
from perf_recipes_megatron.reporting.facts import ONLY_FIRST_STEPS, percent_beside
from perf_recipes_megatron.reporting.folder import PREDATES, JobFolder, NotRunError
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.runs import report_on
from perf_recipes_preflight import Problem

State = Literal["failed", "slow", "unfinished", "not run", "queued", "unjudged", "passed"]
"""From the worst to the best."""
HARDWARE_ENDINGS = ("gpu-fault", "node-failure")
_TOO_FAST = "faster-than-reference"
_SAY_NOTHING_NEW_OF_SPEED = ("early-memory", "slower-than-reference", "stopped-early")


class _SetUp(NamedTuple):
    config: ConfigContainer
    changes: list[str]
    floor: Floor | None


@attrs.frozen(kw_only=True)
class Outcome:
    entry: Entry
    state: State
    reason: str = ""
    """Why it has not passed."""
    config: ConfigContainer | None = None
    report: Report | None = None
    versions: dict[str, str] = attrs.Factory(dict)
    starts: int = 0
    """How often it has been started. Only the last time counts."""
    awaited_job: str | None = None
    """The id of a job that was submitted, and has logged nothing yet."""
    changes: list[str] = attrs.Factory(list)
    """How its config differs from its recipe."""
    floor: Floor | None = None

    @property
    def speed(self) -> float | None:
        """In tokens/s a GPU. Only a run that finished has one."""
        if (
            self.report
            and self.report.status == "finished"
            and not self.report.has_only_first_steps
        ):
            return self.report.tokens_per_second_per_gpu
        return None

    @property
    def is_too_fast(self) -> bool:
        return self.report is not None and _is_too_fast(self.report)

    @property
    def warnings(self) -> list[Problem]:
        """The reasons to doubt its speed."""
        problems = self.report.problems if self.report and self.speed else ()
        return [problem for problem in problems if problem.code not in _SAY_NOTHING_NEW_OF_SPEED]

    @property
    def hosts(self) -> list[str]:
        return list(self.report.hosts if self.report else ()) or self.entry.nodes

    @property
    def blamed_hosts(self) -> list[str]:
        """The nodes whose hardware ended the job, as far as its log says."""
        if self.state != "failed" or not (self.report and self.report.attempts):
            return []
        attempt = self.report.attempts[-1]
        if attempt.ending not in HARDWARE_ENDINGS:
            return []
        if attempt.host:
            with contextlib.suppress(RecipeError):
                return expand_hosts(attempt.host)
        return self.entry.nodes if len(self.entry.nodes) == 1 else []


@attrs.define(kw_only=True)
class Judge:
    min_ratio: float
    window: range | None = None
    calibration: str | None = None
    _set_ups: dict[bytes, _SetUp] = attrs.field(factory=dict, init=False)
    """By their files' contents. Repeats share a config, and loading one is slow."""

    def config_in(self, folder: Path) -> ConfigContainer:
        return self._set_up_in(folder).config

    def _set_up_in(self, folder: Path) -> _SetUp:
        try:
            content = (folder / CONFIG_FILE).read_bytes()
        except OSError as error:
            raise RecipeError(f"{folder / CONFIG_FILE}: {error.strerror}") from None
        if content not in self._set_ups:
            config = load(folder / CONFIG_FILE)
            self._set_ups[content] = _SetUp(config, changes_from_recipe(config), floor_of(config))
        return self._set_ups[content]

    def outcome(self, entry: Entry, folder: Path) -> Outcome:
        if not folder.exists():
            return Outcome(entry=entry, state="not run", reason="its folder has been deleted")
        awaited = awaited_job(folder)
        bare = Outcome(entry=entry, state="queued" if awaited else "not run", awaited_job=awaited)
        try:
            config, changes, floor = self._set_up_in(folder)
            bare = attrs.evolve(bare, config=config, changes=changes)
            report = report_on(config, folder, window=self.window, calibration=self.calibration)
        except NotRunError:
            return bare
        except (RecipeError, OSError, UnicodeError) as error:
            return attrs.evolve(bare, state="unfinished", reason=str(error))
        if any(PREDATES in problem.message for problem in report.problems):
            return bare

        if report.reference and report.reference.published:
            floor = None
        record = read_record(folder)
        state, reason = self._verdict(report, floor)
        if record.get("rehearses"):
            state, reason = "unjudged", "it is a rehearsal"
        versions = _written_versions(record) | dict(report.versions)
        return attrs.evolve(
            bare,
            state=state,
            reason=reason,
            floor=floor,
            report=report,
            versions=versions,
            starts=len(JobFolder(folder).starts()),
        )

    def _verdict(self, report: Report, floor: Floor | None) -> tuple[State, str]:
        if error := next((problem for problem in report.problems if problem.is_error), None):
            return "failed", f"{error.code}: {error.message}"
        if report.status != "finished":
            return "unfinished", "it is still running, or has stopped early"
        if report.has_only_first_steps:
            return "unjudged", ONLY_FIRST_STEPS
        speed, reference = report.tokens_per_second_per_gpu, report.reference
        if floor and speed and speed < self.min_ratio * floor.speed:
            of_what = f"the speed that is published for the slower {floor.gpu.upper()}"
            return "slow", _shortfall(speed / floor.speed, of_what, self.min_ratio)
        if reference is None or report.ratio is None:
            return "unjudged", "it has no published result and no estimate"
        if _is_too_fast(report):
            share = f"{report.ratio:.0%} of the {reference.kind} speed"
            return "unjudged", f"{share} is too fast to believe: the log may not be this config's"
        if reference.band:
            if report.is_below_band:
                lowest = reference.band[0] / reference.tokens_per_second_per_gpu
                return "slow", _shortfall(report.ratio, "the estimate", lowest)
        elif report.ratio < self.min_ratio:
            return "slow", _shortfall(report.ratio, f"the {reference.kind} speed", self.min_ratio)
        return "passed", ""


def _shortfall(share: float, of_what: str, limit: float) -> str:
    reached = percent_beside(share, limit)
    places = len(reached.partition(".")[2].rstrip("%"))
    return f"{reached} of {of_what}, and it needs {limit:.{places}%}"


def _is_too_fast(report: Report) -> bool:
    band = report.reference.band if report.reference else None
    is_in_band = band is not None and (report.tokens_per_second_per_gpu or 0) <= band[1]
    return not is_in_band and any(problem.code == _TOO_FAST for problem in report.problems)


def node_verdict(folder: Path) -> NodeVerdict | None:
    """Judge the newest run of a node check. Returns None if it has not run."""
    starts = JobFolder(folder).starts()
    if not starts:
        return None
    settings = settings_of_last_run(folder)
    results = read_results(starts[-1])
    if results.started:
        return judge_nodes(results, settings)
    message = f"the check has not started on any node; its log, {starts[-1][0]}, may say why"
    return NodeVerdict(num_nodes=settings.num_nodes, is_complete=False, notes=[message])


def _written_versions(record: dict[str, object]) -> dict[str, str]:
    versions = {}
    for label, section, key in (
        ("container", "made_for", "container"),
        ("perf-recipes", "made_with", "perf-recipes-megatron"),
    ):
        values = record.get(section)
        if isinstance(values, dict) and values.get(key):
            versions[label] = str(values[key])
    return versions
