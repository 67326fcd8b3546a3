"""`perf-recipes accept`."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import click
import filelock

from perf_recipes import MAX_COUNT, RecipeError, one_of, registry
from perf_recipes_cli import (
    ConfigRequest,
    Number,
    calibration_option,
    command,
    json_option,
    option,
    output,
)
from perf_recipes_megatron.accepting import announcing, listing, remembering, updating
from perf_recipes_megatron.accepting.assessment import assess, require_share
from perf_recipes_megatron.accepting.folder import Selection, SuiteList, is_suite, read_suite
from perf_recipes_megatron.accepting.planning import Planner
from perf_recipes_megatron.accepting.queueing import Queue, submit, was_started
from perf_recipes_megatron.accepting.updating import Item
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import RECORD_FILE
from perf_recipes_megatron.launching.options import out_option, site_options
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.short_jobs import without_interruption
from perf_recipes_megatron.sweep.folder import is_sweep
from perf_recipes_preflight import RELEASES

_SUITE = "Suite"
_LOCK = ".accept.lock"
_MOST_REPEATS = 100
_GO_WITH_THE_SAME_JOBS = {"gpu", "engine", "min_ratio", "node_check"}


def _parse_sizes(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> list[int]:
    words = [word.strip() for text in given for word in text.split(",")]
    if not all(re.fullmatch("[0-9]{1,9}", word) and 0 < int(word) <= MAX_COUNT for word in words):
        raise click.BadParameter("write numbers of GPUs with commas, such as 64,256,512")
    return sorted(set(map(int, words)))


_OPTIONS: dict[tuple[str, ...], dict[str, Any]] = {
    ("--suite", "suites"): {
        "multiple": True,
        "metavar": "NAME",
        "help": "Run this suite. Can be repeated. Default: exemplar and published.",
    },
    ("--gpu",): {"metavar": "TYPE", "help": "The cluster's GPU type. Default: the profile's."},
    ("--gpus", "sizes"): {
        "multiple": True,
        "callback": _parse_sizes,
        "metavar": "N[,N]",
        "help": "Run each recipe on these numbers of GPUs. Default: the recipe's own.",
    },
    ("--repeats",): {
        "type": click.IntRange(1, _MOST_REPEATS),
        "metavar": "N",
        "help": "Run each job N times. Default: 1.",
    },
    ("--nodes",): {
        "multiple": True,
        "metavar": "LIST",
        "help": "Check and use these nodes, such as 'gb[001-144]'. If repeated, each is one rack.",
    },
    ("--each",): {
        "type": click.Choice(["rack", "node"]),
        "help": "Run the same small workload on every rack, or on every node, of --nodes.",
    },
    ("--rack-size",): {
        "type": click.IntRange(1, MAX_COUNT),
        "metavar": "N",
        "help": "Take each N of --nodes in turn for one rack. Default: an NVLink rack, or else 4.",
    },
    ("--node-check",): {
        "type": click.Choice(["first", "only", "skip"]),
        "help": "Run the node check before the workloads, alone, or not at all. Default: first.",
    },
    ("--min-ratio",): {
        "type": Number(0),
        "metavar": "RATIO",
        "help": "Pass a job at this share of the published speed. Default: 0.95.",
    },
    ("--engine",): {
        "metavar": "RELEASE",
        "help": f"Run on a release of Megatron Bridge: {one_of(RELEASES)}. Default: the image's.",
    },
}


def make_accept_command(launchers: Launchers) -> click.Command:
    """The command's options depend on the launchers that are installed."""
    launchers = _without_clashes(launchers)

    @command("accept")
    @_selection_options
    @out_option("Write the suite's jobs into this folder, or go on with the suite that is in it.")
    # A suite's jobs save nothing, and always do without the tokenizer.
    @site_options(launchers, hide=["resubmit"])
    @calibration_option
    @option(
        "--explain",
        group="Output",
        is_flag=True,
        help="List every setting that was changed, with its old and new value.",
    )
    @json_option
    def accept(request: ConfigRequest, mock_tokenizer: bool, explain: bool, **options: Any) -> None:
        """Write a check of a cluster's nodes, and a job for each recipe, size and repeat.

        Without recipes, it takes the suite for the GPU type. Run it again to submit what is
        missing or has failed, and give the folder to `report` for the verdict.
        """
        click.get_current_context().meta[output.EXPLAINS] = explain
        _accept(launchers, **options)

    return accept


def _without_clashes(launchers: Launchers) -> Launchers:
    """Set aside, for this command alone, a launcher with a key such as `nodes`."""
    taken = {
        "words",
        "given",
        "typed",
        *attrs.fields_dict(Selection),
        *(names[0] for names in _OPTIONS),
    }
    clashing = {
        name: f"`accept` cannot use the launcher {name}, whose {key.option} is its own option too"
        for name, launcher in launchers.usable.items()
        for key in launcher.keys
        if key.name in taken or key.option in taken
    }
    usable = {name: each for name, each in launchers.usable.items() if name not in clashing}
    return Launchers(usable, launchers.unusable | clashing)


def _selection_options(function: Callable[..., None]) -> Callable[..., None]:
    """Give the command `given`, the typed fields of a Selection, and `typed`, the site's."""

    @functools.wraps(function)
    def with_selection(words: tuple[str, ...], **options: Any) -> None:
        overrides = [word for word in words if "=" in word and not os.path.exists(word)]
        sources = [_source(word) for word in words if word not in overrides]
        values = {"sources": sources, "overrides": overrides}
        for name in attrs.fields_dict(Selection).keys() - values.keys():
            value = options.pop(name)
            values[name] = list(value) if isinstance(value, tuple) else value
        given = {name: value for name, value in values.items() if value not in (None, [])}
        request = ConfigRequest(source=None, overrides=tuple(overrides))
        if given.keys() <= _GO_WITH_THE_SAME_JOBS and is_suite(out := options["out"]):
            if earlier := remembering.still_holding(read_suite(out).site_options, options):
                output.say(f"Going on with the site's options of {out}: {', '.join(earlier)}.")
            options |= earlier
        typed = remembering.typed_site_options(options)
        function(request=request, given=given, typed=typed, **options)

    decorated = with_selection
    for names, settings in reversed(_OPTIONS.items()):
        decorated = option(*names, group=_SUITE, **settings)(decorated)
    metavar = "[RECIPE-OR-FILE]... [section.key=value]..."
    return click.argument("words", nargs=-1, metavar=metavar)(decorated)


def _source(word: str) -> str:
    """Return a recipe's name as it is, and a path in a form that holds in any working folder."""
    is_path = os.path.exists(word) or os.sep in word or "." in word
    return os.path.abspath(word) if is_path and word not in registry.names() else word


def _accept(
    launchers: Launchers,
    *,
    given: dict[str, Any],
    typed: dict[str, Any],
    site: Site,
    out: Path,
    force: bool,
    submit: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    _require_own_folder(out, force=force)
    earlier = read_suite(out) if is_suite(out) else None
    selection = _selection(given, earlier, site)
    planner = Planner(
        selection=selection,
        site=attrs.evolve(site, resubmit=False),
        out=out,
        trust_remote_code=trust_remote_code,
    )
    plan = planner.plan([e for e in earlier.jobs if was_started(out / e.name)] if earlier else [])
    with _locked(out):
        earlier = read_suite(out) if is_suite(out) else None  # Another may have written meanwhile.
        if earlier:
            updating.require_same_nodes(selection, earlier.selection, out, force=force)
        queue = Queue(site.launcher)
        so_far = earlier and assess(
            [out], min_ratio=selection.min_ratio, calibration=site.calibration
        )
        passed = so_far.passed_jobs if so_far else []
        plan = listing.without_covered_jobs(plan, passed)
        items = updating.items_of(plan, out, queue, so_far)
        if difference := updating.other_set_up(items):
            if not force:
                raise RecipeError(
                    f"{difference}. Give the same options again, or another --out. With --force, "
                    "only the jobs that are missing or have failed get the new ones"
                )
            output.say(f"warning: {difference}. Jobs that passed or are queued stay as they are.")
        notices = announcing.notices_of(plan, items, queue)  # These can still refuse a job.
        suite = updating.next_list(
            out,
            items,
            plan,
            queue,
            selection=selection,
            site_options=typed,
            earlier=earlier,
            passed=passed,
        )
        updating.write(out, items, suite, launchers)
        if earlier and (dropped := {e.name for e in earlier.jobs} - {e.name for e in suite.jobs}):
            output.say(f"Dropped {output.counted(len(dropped), 'job')} that nobody had submitted.")
            # Without the scheduler's list, one may have been started by hand.
            for name in dropped if queue.is_known else ():
                updating.remove_unused(out / name, launchers)
        for notice in notices:
            output.say(notice)
        if as_json:
            output.say(announcing.cost(items))
        else:
            announcing.print_plan(plan, items)
        if submit:
            _submit_due(items)
    if as_json:
        output.print_json(announcing.as_data(out, plan, items))
    else:
        announcing.print_next_step(out, items, site.launcher, has_submitted=submit)


def _require_own_folder(out: Path, *, force: bool) -> None:
    if (out / RECORD_FILE).exists() or is_sweep(out):
        raise RecipeError(f"{out} is a job's or a sweep's folder; give the suite one of its own")
    is_in_use = out.is_dir() and any(path.name != _LOCK for path in out.iterdir())
    if is_in_use and not is_suite(out) and not force:
        raise RecipeError(f"{out} is not empty; --force adds the suite, and keeps all other files")


def _selection(given: dict[str, Any], earlier: SuiteList | None, site: Site) -> Selection:
    """A suite that exists goes on with what it was last given, unless other jobs are asked for."""
    selection = Selection()
    if earlier and given.keys() <= _GO_WITH_THE_SAME_JOBS:
        selection = earlier.selection
        if selection.node_check == "only":
            selection = attrs.evolve(selection, node_check="first")
    selection = attrs.evolve(selection, **given)
    require_share(selection.min_ratio)
    if selection.each and not selection.nodes:
        raise RecipeError("--each needs --nodes, such as --nodes 'gb[001-144]'")
    if selection.rack_size and not selection.nodes:
        raise RecipeError("--rack-size goes with --nodes")
    if selection.each and selection.sizes:
        raise RecipeError(f"--each runs on a whole {selection.each}, so it takes no --gpus")
    if selection.nodes and not site.launcher.can_choose_nodes:
        raise RecipeError(f"{site.launcher.title} cannot choose nodes, so it takes no --nodes")
    return selection


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[None]:
    """Two commands at once would both submit the jobs that are missing."""
    out.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out / _LOCK):
        yield


def _submit_due(items: list[Item]) -> None:
    check = next((item for item in items if item.planned.job.tests_nodes), None)
    for item in (item for item in items if item.is_due):
        after = check.job_id if check else None
        try:
            with without_interruption():  # Or a job could be in the queue without our knowing.
                submission = submit(item.planned.job, item.folder, after)
        except RecipeError as error:
            advice = "The same command submits the rest, and no job a second time."
            raise type(error)(f"{item.folder}: {error}\n{advice}") from error
        item.job_id = submission.job_id
        if submission.message:
            output.say(submission.message)
        output.say(f"Submitted {item.folder} as job {item.job_id}.")
