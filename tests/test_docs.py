"""The examples of the README and docs/ run, and say what they really print.

A `console` block's commands are run. A `python` block is executed. A block with a title is a file.
"""

import ast
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import manual
import reference_page
from reference import ROOT


def assert_prints(shown, printed):
    """Each line that is shown appears, in order. "..." stands for anything."""
    pieces = [" ".join(piece.split()) for line in shown.splitlines() for piece in line.split("...")]
    assert re.search(".*?".join(map(re.escape, pieces)), " ".join(printed.split())), printed


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in manual.PAGES
        if re.search("```(console|python)\n", (ROOT / page).read_text())
    ],
)
def test_examples(cli, page):
    namespace = {}
    for language, title, text in manual.blocks_of(page):
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "console":
            for example in text.replace("\\\n", " ").split("$ ")[1:]:
                command, _, shown = example.partition("\n")
                program, *words = shlex.split(command)
                result = cli(*words)
                assert program == "perf-recipes"
                shows_an_error = bool(re.search("error[:[]|FAIL", shown))
                assert bool(result.exit_code) == shows_an_error, result.output
                assert_prints(shown, result.output)


@pytest.mark.slow
def test_generated_pages_are_current():
    subprocess.run([sys.executable, ROOT / "docs/generate.py", "--check"], check=True)


@pytest.mark.parametrize("page", manual.PAGES)
def test_the_reference_has_every_name_that_an_example_imports(page):
    listed = reference_page.listed_names() | {"perf_recipes.tuning"}
    for language, _, text in manual.blocks_of(page):
        statements = ast.walk(ast.parse(text)) if language == "python" else ()
        for node in statements:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("perf_recipes"):
                names = [alias.name for alias in node.names if not alias.name.endswith("_config")]
                assert {f"{node.module}.{name}" for name in names} <= listed


def test_every_name_in_the_reference_can_be_imported_from_where_it_is_listed():
    for name in reference_page.listed_names():
        assert pkgutil.resolve_name(name) is not None


def headings_of(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    path = ROOT / page
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in headings_of(target), f"{file}#{anchor}"
    assert page == "README.md" or f"]({page})" in (ROOT / "README.md").read_text()


def test_ci_calls_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text().splitlines() if line.endswith("/tox")
    ]
    assert command in (ROOT / ".ci/run").read_text()
