"""Rendering the shell scripts of the Slurm and torchrun launchers."""

import json
import shlex
from typing import Any

import jinja2

from perf_recipes_megatron.launching.job import Job
from perf_recipes_preflight import Layout


def render(name: str, job: Job, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("perf_recipes_megatron.launchers"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["shell"] = _shell_word
    templates.filters["awk"] = json.dumps  # For our own ASCII texts, its strings are awk's.
    template = templates.get_template(f"{name}.jinja")
    return template.render(
        job=job, cluster=job.config.cluster, layout=Layout.of(job.config), **values
    )


def _shell_word(text: object) -> str:
    word = shlex.quote(str(text))
    # In an array, shellcheck takes a bare comma for a misplaced separator.
    return f"'{word}'" if word == text and "," in word else word
