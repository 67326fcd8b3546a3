"""The examples of the README and docs/ run, and say what they really print.

A `console` block's commands are run. A `python` block is executed. A block with a title is a file.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import manual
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
                assert (program, bool(result.exit_code)) == (
                    "perf-recipes",
                    bool(re.search("error[:[]|FAIL", shown)),
                ), result.output
                assert_prints(shown, result.output)


def test_generated_pages_are_current():
    subprocess.run([sys.executable, ROOT / "docs/generate.py", "--check"], check=True)


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text()):
        assert ((ROOT / page).parent / target).exists(), target
    assert page == "README.md" or f"]({page})" in (ROOT / "README.md").read_text()


def test_ci_calls_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text().splitlines() if line.endswith("/tox")
    ]
    assert command in (ROOT / ".ci/run").read_text()
