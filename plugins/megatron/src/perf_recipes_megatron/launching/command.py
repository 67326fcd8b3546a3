"""`perf-recipes launch`."""

import shlex
from pathlib import Path

import click

from perf_recipes import parse_overrides
from perf_recipes_cli import ConfigRequest, config_arguments, differences, output, printable
from perf_recipes_megatron.launching.exporting import exporting
from perf_recipes_megatron.launching.folder import write_folder
from perf_recipes_megatron.launching.job import Job, use_mock_tokenizer
from perf_recipes_megatron.launching.notices import notices
from perf_recipes_megatron.launching.options import site_options
from perf_recipes_megatron.launching.rehearsal import rehearsal_of, untried
from perf_recipes_megatron.launching.rows import with_rows_checked
from perf_recipes_megatron.launching.scripts import slurm_log
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.starting import files_of, start_command, submit_to_slurm
from perf_recipes_preflight import spell


@click.command("launch")
@config_arguments()
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The job folder.")
@click.option("--rehearse", is_flag=True, help="Shrink the job to a short trial on one GPU.")
@click.option("--export", metavar="DIR", help="Leave a Hugging Face model or PEFT adapter here.")
@click.option("--merge", is_flag=True, help="Export a whole model, with the adapter merged in.")
@site_options
def launch_command(
    request: ConfigRequest,
    as_json: bool,
    out: Path,
    rehearse: bool,
    export: str | None,
    merge: bool,
    trust_remote_code: bool,
    site: Site,
    force: bool,
    submit: bool,
    mock_tokenizer: bool,
) -> None:
    """Write a job folder for Slurm, torchrun or Kubeflow."""
    resolved = request.resolve()
    if export is not None:
        keep = resolved.config.keys_of(parse_overrides(request.overrides))
        resolved.config = exporting(resolved.config, keep, site, out)
    resolved.announce()
    if mock_tokenizer:
        use_mock_tokenizer(resolved.config)
    job = Job.prepare(
        resolved.config, site, out, export, merge=merge, trust_remote_code=trust_remote_code
    )
    job, of_rows = with_rows_checked(job)
    if rehearse:
        config, job = job.config, rehearsal_of(job, out)
        for key, (old, new) in differences(config, job.config).items():
            output.say(f"changed {key}: {spell(old)} -> {spell(new)} (rehearsal)")
    files, remarks = files_of(job, out), [*of_rows, *notices(job)]
    write_folder(out, files, force=force)

    output.print_problems(job.warnings, stderr=True)
    for remark in remarks:
        output.say(remark)
    result = {"folder": str(out), "files": sorted(files), "downloads": job.downloads}
    if rehearse:
        result["untried"] = list(untried(job))
    if submit:
        job_id = submit_to_slurm(out)
        log = slurm_log(job, job_id)
        result |= {"job_id": job_id, "log": str(log)}
        summary = f"Submitted job {job_id}. Its log: {log}"
    else:
        folder = shlex.quote(site.job_dir or str(out))
        summary = f"Wrote {out}. To start it: cd {folder} && {start_command(job)}"
    if as_json:
        output.print_json(result)
    else:
        click.echo(printable(summary))  # Not wrapped: it ends in a command to copy.
