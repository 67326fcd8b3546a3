"""Fresh virtual environments outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from reference import ROOT


class Environment:
    """A user's shell, with a new virtual environment active."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder
        self._variables = {
            name: value for name, value in os.environ.items() if name != "PYTHONPATH"
        }
        self._variables["PATH"] = f"{folder / 'venv/bin'}{os.pathsep}{os.defpath}"

    def run(self, command, status=0):
        done = subprocess.run(
            ["bash", "-ec", command], cwd=self.folder, env=self._variables, text=True, check=False,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        assert done.returncode == status, done.stdout
        return done.stdout

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def recipe_count(self):
        return int(
            self.run(
                "python -W error -c 'from perf_recipes import registry; print(len(registry.names()))'"
            )
        )


@pytest.fixture
def fresh(tmp_path):
    return Environment(tmp_path)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A copy of the working tree, in a folder whose name needs quoting."""
    folder = tmp_path_factory.mktemp("checkout") / "perf recipes"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".tox", ".venv", "*cache*", "dist")
    )
    return folder


@pytest.fixture(scope="session")
def dist(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, ".ci/build_wheels.py", folder],
        cwd=checkout,
        check=True,
        capture_output=True,
    )
    return folder


@pytest.fixture(scope="session")
def new_user(dist, tmp_path_factory):
    """Has everything, from the wheels."""
    environment = Environment(tmp_path_factory.mktemp("user"))
    environment.run(f"pip install --find-links {dist} perf-recipes")
    return environment
