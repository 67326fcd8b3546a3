"""`launch`, from Python."""

import contextlib
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from perf_recipes import ConfigContainer, RecipeError, convert, nearest, one_of, registry
from perf_recipes_cli import ConfigRequest
from perf_recipes_megatron.launching.installed import Launchers, installed_launchers
from perf_recipes_megatron.launching.result import Launched
from perf_recipes_megatron.launching.site_reading import key_types, read_site
from perf_recipes_megatron.launching.submitting import require_submit_command, submit_job
from perf_recipes_megatron.launching.tracing import TRACE_TOOLS
from perf_recipes_megatron.launching.writing import JobRequest

PathLike = str | os.PathLike[str]

_KEYWORDS = (
    "out", "cluster", "profiles", "rehearse", "export", "merge", "submit", "force",
    "mock_tokenizer", "trust_remote_code", "trace",
)  # fmt: skip
# Options of the command that are not keywords, and what takes the place of each.
_IN_PLACE_OF = {
    "no_container": 'give container=""',
    "gpus": "change the config first, with perf_recipes_preflight.scale",
    "task": "change the config first, with perf_recipes_preflight.for_task",
    "weights": "change the config first, with perf_recipes_preflight.with_weights",
    **dict.fromkeys(
        ("data", "tokenizer", "steps", "epochs", "checkpoint_dir"),
        "change the config first, with perf_recipes_preflight.for_training",
    ),
}
_SIMILAR = 0.7


def launch(
    config: ConfigContainer | PathLike,
    out: PathLike,
    *,
    cluster: str | None = None,
    profiles: PathLike | None = None,
    rehearse: bool = False,
    export: PathLike | None = None,
    merge: bool = False,
    submit: bool = False,
    force: bool = False,
    mock_tokenizer: bool = False,
    trust_remote_code: bool = False,
    trace: str | None = None,
    **keys: Any,
) -> Launched:
    """Check a config and write its job folder `out`, as `perf-recipes launch` does.

    `config` is a config, which is left as it is, or else a recipe's name, a file or a job folder.
    `keys` are those of a cluster profile, such as `container="nemo.sqsh"` or `mounts=["/data"]`.
    They win over the profile's, or add to its lists and mappings. The other keywords are options:

    - `cluster`, `profiles`: the name of a cluster profile, and the file that has it.
    - `rehearse`: shrink the job to a short trial on one GPU.
    - `export`, `merge`: the folder for a Hugging Face export; whether to merge an adapter into it.
    - `submit`: also hand the job to the scheduler.
    - `force`: replace the job's files in a folder that is not empty.
    - `mock_tokenizer`: download no tokenizer. Only for mock data.
    - `trust_remote_code`: let the job run the code in a model's or tokenizer's folder.
    - `trace`: "nsys" or "torch", to record a few steps with that tool.

    Nothing is printed: read the result's `warnings` and `notices`. ConfigError is raised for a
    config that cannot run, and RecipeError for any other refusal. Nothing is then written, unless
    it is the scheduler that refuses the job.
    """
    if isinstance(config, ConfigContainer):
        request, given_config, plugins = ConfigRequest(source=None), config, config.plugins
    elif isinstance(config, str | os.PathLike):
        request = ConfigRequest(source=os.fspath(config))
        given_config, plugins = None, registry.plugins
    else:
        raise RecipeError(f"config must be a config, a file or a recipe's name, not {config!r}")
    launchers = installed_launchers(plugins)
    site = read_site(
        launchers,
        convert("cluster", str | None, cluster),
        None if profiles is None else Path(_path("profiles", profiles)),
        _checked_keys(keys, launchers),
    )
    if trace not in (None, *TRACE_TOOLS):
        raise RecipeError(f"trace must be {one_of(TRACE_TOOLS)}, not {trace!r}")
    site = attrs.evolve(site, trace=trace)
    if convert("submit", bool, submit):
        require_submit_command(site.launcher, launchers)
    job_request = JobRequest(
        site=site,
        launchers=launchers,
        out=Path(_path("out", out)),
        rehearse=convert("rehearse", bool, rehearse),
        export=None if export is None else _path("export", export),
        merge=convert("merge", bool, merge),
        force=convert("force", bool, force),
        mock_tokenizer=convert("mock_tokenizer", bool, mock_tokenizer),
        trust_remote_code=convert("trust_remote_code", bool, trust_remote_code),
    )
    try:
        # These steps print notes for a command's user. Here they become notices.
        with contextlib.redirect_stderr(io.StringIO()) as notes:
            resolved = job_request.resolve(site.applied_to(request), given_config)
            job, launched = job_request.write(resolved.config, resolved.opened)
        notices = [*notes.getvalue().splitlines(), *launched.notices]
        if not submit:
            return attrs.evolve(launched, notices=notices)
        submission = submit_job(job, launched.folder)
    except (OSError, UnicodeError) as error:
        raise RecipeError(str(error)) from error
    if submission.message:
        notices.append(submission.message)
    return attrs.evolve(launched, notices=notices, job_id=submission.job_id, log=submission.log)


def _path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        raise RecipeError(f"{name} must be a path, not {value!r}")
    return os.fsdecode(value)


def _checked_keys(keys: dict[str, Any], launchers: Launchers) -> dict[str, Any]:
    types = key_types(launchers)
    # The launcher comes first: if it is not installed, that is why its keys are unknown.
    convert("launcher", types["launcher"] | None, keys.get("launcher"))
    checked = {}
    for name, value in keys.items():
        if name not in types:
            raise RecipeError(f"launch() has no keyword {name}; {_advice(name, list(types))}")
        if value is not None:
            checked[name] = convert(name, types[name], _as_in_a_profile(value, types[name]))
    return checked


def _advice(unknown: str, keys: list[str]) -> str:
    if unknown in _IN_PLACE_OF:
        return _IN_PLACE_OF[unknown]
    if meant := nearest(unknown, [*keys, *_KEYWORDS], _SIMILAR):
        return f"did you mean {meant}?"
    return f"the keys of a cluster profile are {', '.join(sorted(keys))}"


def _as_in_a_profile(value: Any, annotation: Any) -> Any:
    """A profile has no paths, and can give a whole number as text, as in `time: 30`."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) is int and annotation in (str, str | None):
        return str(value)
    if isinstance(value, list | tuple):
        return [_as_in_a_profile(item, str) for item in value]
    if isinstance(value, Mapping) and annotation == dict[str, str]:
        return {name: _as_in_a_profile(entry, str) for name, entry in value.items()}
    return value
