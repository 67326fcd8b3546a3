"""Finding the exception at the end of a Python traceback, among other ranks' lines."""

import re

from perf_recipes_megatron.reporting.signs import ENDINGS, TRACEBACK

LONGEST_TRACEBACK_BYTES = 2**16

_EXCEPTION = re.compile(r"(?:\w+\.)*_?[A-Z]+[a-z]\w*(?<!Warning)(?:: |:?$)")
_USUAL_EXCEPTION = re.compile(r"(?:^| |\]:)[\w.]{1,200}(?:Error|Exception)(?:: |$)")
_LOGGED_AS_WARNING = re.compile(r"\bW\d{4} |WARNING")
_CHAINED = "During handling of the above exception"
_PEER_HAS_GONE = ("Connection closed by", "Connection reset by peer", "communicator was aborted")


def exception_line(traceback: str) -> str | None:
    """Return the line with the exception. `traceback` starts with the line of its heading."""
    heading, *lines = traceback.split("\n")
    prefix = heading.partition(TRACEBACK)[0]
    if _LOGGED_AS_WARNING.search(prefix):
        return None
    own_lines = [line[len(prefix) :] for line in lines if line.startswith(prefix)]
    found, is_open = None, True
    for line in filter(str.strip, own_lines):
        if is_open:
            if _EXCEPTION.match(line):
                found, is_open = prefix + line, False
        elif line.startswith(_CHAINED):  # That one was caught, and a later one ended the rank.
            is_open = True
        else:
            break
    if found or own_lines:
        return found
    # The prefix changes from line to line, as one with a time does.
    return next((line for line in lines if _USUAL_EXCEPTION.search(line)), None)


def kind_of(exception: str) -> str:
    """Return the code of the ending that an exception shows."""
    if "ChildFailedError" in exception:  # It is torchrun's, and says only that a rank failed.
        return "unexplained"
    codes = [code for code, ending in ENDINGS.items() if ending.is_shown_by(exception)]
    if codes:
        return codes[0]
    return "network-error" if any(words in exception for words in _PEER_HAS_GONE) else "exception"
