"""The steps from a request to a job folder, which `launch` takes in Python and as a command."""

import os
import shlex
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, RecipeError, load, parse_overrides
from perf_recipes_cli import ConfigRequest, Resolved, differences, output
from perf_recipes_megatron.launching.exporting import adapt_for_export
from perf_recipes_megatron.launching.folder import (
    logs_of_other_configs,
    read_record,
    resumed_configs,
    write_folder,
)
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import CONFIG_FILE, Job
from perf_recipes_megatron.launching.notices import notices
from perf_recipes_megatron.launching.preparing import prepare_job, use_mock_tokenizer
from perf_recipes_megatron.launching.rehearsal import rehearsal_of, untried
from perf_recipes_megatron.launching.result import Launched
from perf_recipes_megatron.launching.resuming import adapt_to_checkpoints
from perf_recipes_megatron.launching.rows import with_rows_checked
from perf_recipes_megatron.launching.site import Site
from perf_recipes_preflight import is_real_run


@attrs.frozen(kw_only=True)
class JobRequest:
    """The arguments of `launch`, apart from the config."""

    site: Site
    launchers: Launchers
    out: Path
    rehearse: bool
    export: str | None
    merge: bool
    force: bool
    mock_tokenizer: bool
    trust_remote_code: bool

    def resolve(self, request: ConfigRequest, config: ConfigContainer | None = None) -> Resolved:
        """Return `request.resolve(config)`, without the switches that would spoil the export."""
        if self.rehearse and request.source and _is_config_of(self.out, request.source):
            raise RecipeError(
                f"the rehearsal would replace its own config in {self.out}; give it another --out"
            )
        if self.rehearse and _holds_a_real_run(self.out):
            raise RecipeError(
                f"the rehearsal would replace the real run in {self.out}; give it another --out"
            )
        resolved = request.resolve(config)
        adapt_to_checkpoints(resolved, self.site, self.out)
        self._warn_of_dropped_keys(resolved.job_folder or self.out)
        if self.export is not None:
            keep = resolved.config.keys_of(parse_overrides(request.overrides))
            resolved.config = adapt_for_export(resolved.config, keep, self.site, self.out)
        return resolved

    def _warn_of_dropped_keys(self, earlier_job: Path) -> None:
        had = read_record(earlier_job).get("site_keys", ())
        if dropped := [name for name in had if name not in self.site.given_keys]:
            output.say(
                f"warning: the job in {earlier_job} had {', '.join(dropped)}, and this one has "
                "not. A config does not hold those: give them again, or keep them in a profile."
            )

    def write(self, config: ConfigContainer, original: ConfigContainer) -> tuple[Job, Launched]:
        """Check the job and write its folder. The result's changes are those since `original`."""
        if self.mock_tokenizer:
            use_mock_tokenizer(config)
        job = prepare_job(
            config,
            self.site,
            self.out,
            self.export,
            merge=self.merge,
            trust_remote_code=self.trust_remote_code,
        )
        job, notices_on_rows = with_rows_checked(job)
        if self.rehearse:
            job = rehearsal_of(job, self.out)
        files = files_of(job, self.out)
        all_notices = [*notices_on_rows, *notices(job)]  # These can still refuse the job.
        write_folder(self.out, files, self.launchers, force=self.force)

        folder = shlex.quote(self.site.job_dir or str(self.out))
        return job, Launched(
            folder=self.out,
            config=job.config,
            changes=differences(original, job.config),
            launcher=self.site.launcher.name,
            files=sorted(files),
            start_command=f"cd {folder} && {self.site.launcher.start_command}",
            warnings=job.warnings,
            notices=all_notices,
            downloads=job.downloads,
            untried=list(untried(job)),
        )


def _is_config_of(folder: Path, source: str) -> bool:
    config_file = os.path.realpath(folder / CONFIG_FILE)
    sources = (os.path.realpath(source), os.path.realpath(Path(source, CONFIG_FILE)))
    return os.path.exists(config_file) and config_file in sources


def _holds_a_real_run(folder: Path) -> bool:
    record = read_record(folder)
    if not record or record.get("rehearses"):
        return False
    try:
        return is_real_run(load(folder / CONFIG_FILE))
    except RecipeError:
        return False


def files_of(job: Job, out: Path) -> dict[str, str]:
    """Return the text of each file of a job that is about to be written to `out`."""
    job = attrs.evolve(
        job,
        earlier_logs=logs_of_other_configs(out, job.config),
        resumed_configs=resumed_configs(out, job.config),
    )
    return job.shared_files() | job.site.launcher.files(job)
