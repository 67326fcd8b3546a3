"""The examples in the README and docs/."""

import re

from reference import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]


def blocks_of(page):
    """(language, file name or None, text) of each fenced block."""
    pattern = r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$'
    found = re.findall(pattern, (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [(language, title or None, text) for language, title, text in found]


def files_of(page):
    """The files that a page has its reader write, as they stand at its end."""
    return {title: text for _, title, text in blocks_of(page) if title}
