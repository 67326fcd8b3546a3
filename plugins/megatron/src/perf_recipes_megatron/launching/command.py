"""`perf-recipes launch`."""

from typing import Any

import attrs
import click

from perf_recipes import RecipeError
from perf_recipes_cli import (
    ConfigRequest,
    command,
    config_arguments,
    differences,
    option,
    output,
    printable,
    say_changes,
)
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.options import JOB, out_option, site_options
from perf_recipes_megatron.launching.submitting import submit_job
from perf_recipes_megatron.launching.tracing import TRACE_TOOLS
from perf_recipes_megatron.launching.writing import JobRequest


def make_launch_command(launchers: Launchers) -> click.Command:
    """The command's options depend on the launchers that are installed."""

    @command("launch")
    @config_arguments()
    @out_option("Write the job into this folder.")
    @option(
        "--rehearse", group=JOB, is_flag=True, help="Shrink the job to a short trial on one GPU."
    )
    @option(
        "--export",
        group=JOB,
        metavar="DIR",
        help="When training ends, export a Hugging Face model or PEFT adapter to this folder.",
    )
    @option(
        "--merge",
        group=JOB,
        is_flag=True,
        help="With --export, merge the adapter into the model, and export the whole model.",
    )
    @option(
        "--trace",
        group=JOB,
        type=click.Choice(TRACE_TOOLS),
        help="Record a few steps with Nsight Systems or PyTorch's profiler, into traces/.",
    )
    @site_options(launchers)
    def launch(request: ConfigRequest, as_json: bool, submit: bool, **options: Any) -> None:
        """Check a config, and write a job folder for your cluster's launcher."""
        options["site"] = attrs.evolve(options["site"], trace=options.pop("trace"))
        _launch(request, JobRequest(launchers=launchers, **options), submit=submit, as_json=as_json)

    return launch


def _launch(
    request: ConfigRequest, job_request: JobRequest, *, submit: bool, as_json: bool
) -> None:
    resolved = job_request.resolve(request)
    try:
        job, launched = job_request.write(resolved.config, resolved.opened)
    except RecipeError:
        resolved.announce()  # A change may explain the refusal.
        raise
    # Announced only now, since writing the job can lower its batch or shrink it.
    if job.rehearses:
        resolved.announce(job.rehearses.config, job.config)
        say_changes(differences(job.rehearses.config, job.config), "rehearsal")
    else:
        resolved.announce(job.config)
    output.print_problems(launched.warnings, stderr=True)
    for notice in launched.notices:
        output.say(notice)

    data: dict[str, Any] = {
        "folder": str(launched.folder),
        "files": launched.files,
        "downloads": launched.downloads,
    }
    if job.rehearses:
        data["untried"] = launched.untried
    summary = f"Wrote {launched.folder}. To start it: {launched.start_command}"
    if submit:
        job_id, log, message = submit_job(job, launched.folder)
        if message:
            output.say(message)
        data |= {"job_id": job_id, "log": str(log) if log else None}
        summary = f"Submitted job {job_id}."
        if log:
            summary += f" Its log: {log}"
    if as_json:
        output.print_json(data)
    else:
        click.echo(printable(summary))  # Not wrapped: it ends in a command or a path to copy.
