"""Text on its way to a screen: made harmless, and fitted to the width."""

import os
import re
import shlex
import shutil
import sys
import textwrap

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NARROWEST = 40


def printable(text: object) -> str:
    """With escape sequences and stray bytes spelt out, since files and logs can hold them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def width(*, stderr: bool = False) -> int | None:
    """None in a pipe, where lines stay whole so that they can be searched."""
    stream = sys.stderr if stderr else sys.stdout
    return _columns() if stream and stream.isatty() else None


def table_width() -> int | None:
    """A table that can leave columns out also follows $COLUMNS in a pipe."""
    return _columns() if os.environ.get("COLUMNS") else width()


def _columns() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def fitted(text: str, columns: int | None) -> str:
    """Broken between words only, so that a name or an override can be copied."""

    def wrapped(line: str) -> str:
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        return textwrap.fill(
            line,
            columns or 0,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )

    return "\n".join(
        wrapped(line) if columns and len(line) > columns else line for line in text.split("\n")
    )


def shell_word(text: str) -> str:
    """Quoted for bash, with no character that could act on a terminal."""
    if printable(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
