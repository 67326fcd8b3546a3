"""A release is one edit, and the Pythons that we claim are the ones that we test."""

import re

import pytest
import yaml

from reference import ROOT, VERSION

PROJECTS = [
    ROOT / "pyproject.toml",
    ROOT / "core/pyproject.toml",
    *sorted(ROOT.glob("plugins/*/pyproject.toml")),
]


def claimed_pythons(project):
    return re.findall(r'"Programming Language :: Python :: (3\.\d+)"', project.read_text())


@pytest.mark.parametrize("project", PROJECTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_no_project_types_a_version_of_ours(project):
    text = project.read_text()
    assert 'dynamic = ["version", "dependencies"]' in text
    assert not re.search(r"^version\b|perf-recipes[\w-]*\s*[=<>~]=", text, re.MULTILINE)


def test_no_source_or_script_types_the_version():
    patterns = ("core/src/**/*.py", "plugins/*/src/**/*.py", ".ci/*.py", ".github/**/*.yml")
    files = [*PROJECTS, *(path for pattern in patterns for path in ROOT.glob(pattern))]
    # Megatron Bridge's releases are named in the source, and may one day match ours.
    ours = rf"(__version__|perf.recipes).*(?<![\d.]){re.escape(VERSION)}"
    assert not [path for path in files if re.search(ours, path.read_text(encoding="utf-8"))]


def test_every_project_claims_the_same_pythons():
    pythons = claimed_pythons(PROJECTS[0])
    for project in PROJECTS:
        assert claimed_pythons(project) == pythons, project
        assert f'requires-python = ">={pythons[0]}"' in project.read_text(), project


def test_the_workflow_runs_tox_on_the_oldest_and_the_newest_python():
    job = yaml.safe_load((ROOT / ".github/workflows/tests.yml").read_text())["jobs"]["tox"]
    oldest, *_, newest = claimed_pythons(PROJECTS[0])
    assert job["strategy"]["matrix"]["python"] == [oldest, newest]
    assert job["steps"][-1] == {"run": "python -m tox"}
