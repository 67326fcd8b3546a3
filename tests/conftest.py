import os
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from perf_recipes_cli.app import main

pytest.register_assert_rewrite("importing")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="the first case of each fast test")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    first_cases = {}
    for item in items:
        starts_python = "site" in item.fixturenames
        if not (starts_python or item.get_closest_marker("slow")):
            first_cases.setdefault(item.nodeid.partition("[")[0], item)
    kept = set(first_cases.values())
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = first_cases.values()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `perf-recipes` in an empty folder. An exception that escapes fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


class PluginSite:
    """A folder of plugins with real entry points, and a fresh Python that sees them."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, source, distribution=None):
        distribution = distribution or name
        (self.folder / f"{distribution}.py").write_text(textwrap.dedent(source))
        info = self.folder / f"{distribution}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n"
        )
        (info / "entry_points.txt").write_text(f"[perf_recipes]\n{name} = {distribution}\n")

    def python(self, *words, **variables):
        path = os.pathsep.join(filter(None, (str(self.folder), os.environ.get("PYTHONPATH"))))
        environment = {**os.environ, "PYTHONPATH": path, **variables}
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def cli(self, *words, **variables):
        return self.python("-m", "perf_recipes_cli", *words, **variables)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return PluginSite(tmp_path / "site")
