"""The hooks through which plugins add launchers and suites, and the records of a launcher."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from perf_recipes import Suite, hookspec

if TYPE_CHECKING:
    from perf_recipes_megatron.launching.job import Job
    from perf_recipes_megatron.launching.site import Site


@attrs.frozen
class ProfileKey:
    """A launcher's own setting: a key of cluster profiles, an option, and a keyword of `launch`.

    The launcher reads its value as `job.site[name]`.
    """

    name: str
    """Lower-case words with underscores. No two launchers can have the same key."""
    help: str
    """A sentence for `--help`."""
    type: Any = str
    """`str`, `int`, `float`, `bool`, `list[str]`, `dict[str, str]` or `dict[str, Any]`."""
    default: Any = attrs.field(default=None, kw_only=True)
    """Without a default, a key that is not given is None, False, or an empty list or mapping."""
    flag: str | None = attrs.field(default=None, kw_only=True)
    """The option, if it is not the name with hyphens. A list's option is usually singular."""
    metavar: str | None = attrs.field(default=None, kw_only=True)
    """What `--help` shows in place of the value."""
    time_limit: Callable[[Any], str | None] | None = attrs.field(default=None, kw_only=True)
    """For a key that can set the time limit: return the limit in a value. It wins over `time`."""
    for_rehearsal: Callable[[Any], Any] | None = attrs.field(default=None, kw_only=True)
    """For a key that can size the job: return the value for a short job on one GPU."""

    @property
    def option(self) -> str:
        """The option that sets this key."""
        return self.flag or f"--{self.name.replace('_', '-')}"


@attrs.frozen(kw_only=True)
class Launcher:
    """A way to start jobs, such as a scheduler. The first five fields are required."""

    name: str
    """What `--launcher`, and a profile's `launcher`, call it."""
    files: Callable[["Job"], dict[str, str]]
    """Return the text of the launcher's files, by name. One that starts with `#!` is executable.

    They must run the folder's train.py once on each GPU. Raise RecipeError to refuse the job.
    """
    file_names: Sequence[str]
    """Every name that `files` can return, with the file that starts the job first."""
    start_command: str
    """The command that the user runs in the job folder to start the job."""
    export_command: str
    """How the user starts the job so that train.py gets `--export`. Shown if an export fails."""

    title: str = attrs.Factory(lambda self: self.name, takes_self=True)
    """Its name in messages and in `--help`, such as "Slurm"."""
    keys: Sequence[ProfileKey] = ()
    """Its own settings. Those that all launchers share are the fields of `Site`."""
    notices: Callable[["Job"], Iterable[str]] | None = None
    """Return or yield sentences that the user should read before starting the job."""

    submit_command: Sequence[str] = ()
    """The program and arguments that `--submit` runs in the job folder. Empty: no `--submit`."""
    read_job_id: Callable[[str], str | None] | None = None
    """Return the job's id from a line that `submit_command` prints, or None for another line.

    By default the id is the last line.
    """
    submit_after: Callable[[str], Sequence[str]] | None = None
    """Return the `submit_command` for a job that waits until the job with this id has ended."""
    queued_jobs: Callable[[], dict[str, str]] | None = None
    """Return the folder of each job that is waiting or running, by its id."""
    excluded_nodes: Callable[["Site"], list[str]] | None = None
    """Return the lists of hosts, such as "n[1-2]", that the site's options keep jobs off."""
    log_name: Callable[["Job", str], str] | None = None
    """Return the name of the log in the folder's logs/, given the job and its id."""

    starts_container: bool = False
    """Whether it runs the job in `job.site.container`, with `job.mounts`."""
    runs_in_folder: bool = True
    """False if the job runs in pods that get a copy of `job.shared_files()`, and not the folder.

    Checkpoints and exports must then be on a mount.
    """
    uses_shell: bool = True
    """Whether a shell starts the job. The shell's own variables, such as UID, are then refused."""
    reserved_variables: Sequence[str] = ()
    """Patterns, such as "PBS_*", of the variables that it sets and that the user must not."""
    can_resubmit: bool = False
    """Whether, with `job.site.resubmit`, it queues a job again that leaves a file .unfinished."""
    can_choose_nodes: bool = False
    """Whether it runs a job on exactly the nodes in `job.nodes`."""
    keeps_nodes_together: Callable[["Job", int], bool] | None = None
    """Return whether the job asks that each group of this many nodes share an NVLink domain."""


@hookspec
def perf_recipes_launchers() -> Iterable[Launcher] | None:
    """Return more launchers. Fires once, when `launch` or a plugin's command is first needed."""


@hookspec
def perf_recipes_suites() -> Iterable[Suite] | None:
    """Return suites of recipes, or your part in them. Fires when `accept` is given no recipes.

    By default it runs `exemplar` and `published`. With `--each`, it picks one recipe of `small`.
    """
