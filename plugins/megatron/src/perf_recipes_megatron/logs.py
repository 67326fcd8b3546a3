"""Opening a training log, for `report` and `import`."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from perf_recipes import RecipeError

_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_LONGEST_LINE = 2**20


@contextlib.contextmanager
def open_log(path: Path) -> Iterator[IO[bytes]]:
    """Open a plain or gzipped log. A failure to open or read it becomes a RecipeError."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise RecipeError(f"{path}: cannot be read: {cause}") from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield a log's lines as text. A very long line comes in pieces, to bound the memory."""
    with open_log(path) as file, io.TextIOWrapper(file, "utf-8", errors="replace") as text:
        while line := text.readline(_LONGEST_LINE):
            yield line


def without_formatting(text: bytes) -> bytes:
    """Remove a terminal's colours, and the no-break spaces of text pasted from a web page."""
    if b"\x1b" in text:  # These tests are far faster than the searches that they save.
        text = _COLOUR.sub(b"", text)
    return text if text.isascii() else text.replace(_NO_BREAK_SPACE, b" ")
