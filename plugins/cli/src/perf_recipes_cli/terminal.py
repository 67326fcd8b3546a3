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
    """Return text with control characters and stray bytes escaped, so that it is safe to print."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def width(*, stderr: bool = False) -> int | None:
    """Return the terminal's width, or None in a pipe, where lines stay whole for searching."""
    stream = sys.stderr if stderr else sys.stdout
    return _columns() if stream and stream.isatty() else None


def table_width() -> int | None:
    """Return the width for a table that can leave columns out. It follows $COLUMNS in a pipe."""
    return _columns() if os.environ.get("COLUMNS") else width()


def _columns() -> int:
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def fitted(text: str, columns: int | None) -> str:
    """Wrap text between words only, so that a name or an override can be copied."""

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
    """Return text quoted as one word for bash, with any control characters escaped."""
    if printable(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
