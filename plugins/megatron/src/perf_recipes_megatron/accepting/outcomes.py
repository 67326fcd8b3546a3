"""The verdict on each job of a suite."""

from pathlib import Path
from typing import Literal

import attrs

from perf_recipes import ConfigContainer, RecipeError, load
from perf_recipes_megatron.accepting.folder import Entry
from perf_recipes_megatron.accepting.node_check.judging import judge_nodes
from perf_recipes_megatron.accepting.node_check.results import read_results, read_settings
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict
from perf_recipes_megatron.launching.folder import read_record
from perf_recipes_megatron.launching.job import CONFIG_FILE
from perf_recipes_megatron.reporting.facts import ONLY_FIRST_STEPS
from perf_recipes_megatron.reporting.folder import PREDATES, JobFolder, NotRunError
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.runs import report_on

State = Literal["failed", "slow", "unfinished", "not run", "unjudged", "passed"]
"""From the worst to the best."""
_ENDINGS_BY_OTHERS = ("cancelled", "pre-empted")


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
    def has_crashed(self) -> bool:
        report = self.report
        return bool(report and self.state == "failed" and report.ending not in _ENDINGS_BY_OTHERS)


@attrs.define(kw_only=True)
class Judge:
    min_ratio: float
    window: range | None = None
    calibration: str | None = None
    _configs: dict[bytes, ConfigContainer] = attrs.field(factory=dict, init=False)
    """By their files' contents. Repeats share a config, and loading one is slow."""

    def config_in(self, folder: Path) -> ConfigContainer:
        try:
            content = (folder / CONFIG_FILE).read_bytes()
        except OSError as error:
            raise RecipeError(f"{folder / CONFIG_FILE}: {error.strerror}") from None
        if content not in self._configs:
            self._configs[content] = load(folder / CONFIG_FILE)
        return self._configs[content]

    def outcome(self, entry: Entry, folder: Path) -> Outcome:
        if not folder.exists():
            return Outcome(entry=entry, state="not run", reason="its folder has been deleted")
        config = None
        try:
            config = self.config_in(folder)
            report = report_on(config, folder, window=self.window, calibration=self.calibration)
        except NotRunError:
            return Outcome(entry=entry, state="not run", config=config)
        except (RecipeError, OSError, UnicodeError) as error:
            return Outcome(entry=entry, state="unfinished", reason=str(error), config=config)
        if any(PREDATES in problem.message for problem in report.problems):
            return Outcome(entry=entry, state="not run", config=config)

        record = read_record(folder)
        state, reason = self._verdict(report)
        if record.get("rehearses"):
            state, reason = "unjudged", "it is a rehearsal"
        versions = _written_versions(record) | dict(report.versions)
        return Outcome(
            entry=entry,
            state=state,
            reason=reason,
            config=config,
            report=report,
            versions=versions,
            starts=len(JobFolder(folder).starts()),
        )

    def _verdict(self, report: Report) -> tuple[State, str]:
        if error := next((problem for problem in report.problems if problem.is_error), None):
            return "failed", f"{error.code}: {error.message}"
        if report.status != "finished":
            return "unfinished", "it is still running, or has stopped early"
        if report.has_only_first_steps:
            return "unjudged", ONLY_FIRST_STEPS
        if report.reference is None or report.ratio is None:
            return "unjudged", "it has no published result and no estimate"
        if report.reference.band:
            lowest = report.reference.band[0] / report.reference.tokens_per_second_per_gpu
            if report.is_below_band:
                return (
                    "slow",
                    f"{report.ratio:.1%} of an estimate whose band ends at {lowest:.0%}",
                )
        elif report.ratio < self.min_ratio:
            share = f"{report.ratio:.1%} of the {report.reference.kind} speed"
            return "slow", f"{share}, and it needs {self.min_ratio:.1%}"
        return "passed", ""


def node_verdict(folder: Path) -> NodeVerdict | None:
    """Judge the newest run of a node check. Returns None if it has not run."""
    starts = JobFolder(folder).starts()
    if not starts:
        return None
    settings = read_settings(folder)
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
