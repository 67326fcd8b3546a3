"""`report` on a suite's folder, or on several job folders."""

from collections.abc import Sequence
from pathlib import Path

from perf_recipes_cli import ConfigRequest, output
from perf_recipes_megatron.accepting.assessment import assess
from perf_recipes_megatron.accepting.comparison import compare
from perf_recipes_megatron.accepting.folder import is_suite
from perf_recipes_megatron.accepting.node_check.results import is_node_check
from perf_recipes_megatron.accepting.showing.data import as_data
from perf_recipes_megatron.accepting.showing.page import write_page
from perf_recipes_megatron.accepting.showing.text import print_report


def folders_in(request: ConfigRequest, *, has_logs: bool, is_compared: bool) -> list[Path]:
    """Return the folders that `report` is given, unless they are one run's and need no table."""
    first, (_, others) = Path(request.source or ""), request.without_paths()
    are_several = bool(others) and not has_logs and first.is_dir()
    if is_suite(first) or is_node_check(first) or are_several or is_compared:
        return [first, *map(Path, others)]
    return []


def report_on_folders(
    folders: Sequence[Path],
    *,
    against: Path | None,
    min_ratio: float | None,
    window: range | None,
    calibration: str | None,
    html: Path | None,
    as_json: bool,
) -> bool:
    """Show the report, and return whether every job has run and passed."""
    assessment = assess(folders, min_ratio=min_ratio, window=window, calibration=calibration)
    comparison = None
    if against:
        earlier = assess([against], min_ratio=min_ratio, window=window, calibration=calibration)
        comparison = compare(earlier, assessment)
    if as_json:
        output.print_json(as_data(assessment, comparison))
    else:
        print_report(assessment, comparison)
    if html:
        write_page(assessment, comparison, html)
    return assessment.ok
