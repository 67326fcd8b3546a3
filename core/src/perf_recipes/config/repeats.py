"""The repeat notation of Megatron's layout strings: `t*3` and `(tt|)*4`."""

import functools
import re

from perf_recipes.errors import InvalidValueError

MAX_LENGTH = 10_000
_TOO_LONG = f"a layout or pattern may have at most {MAX_LENGTH:,} characters once written out"
_REPEATS = (re.compile(r"\(([^()]+)\)\*([0-9]+)"), re.compile(r"(.)\*([0-9]+)"))


@functools.lru_cache(maxsize=1024)
def expand_repeats(layout: str) -> str:
    """Write a layout string out in full. Commas in it are only for the eye."""
    text = limit_length(layout).replace(",", "")
    for repeat in _REPEATS:
        matches = list(repeat.finditer(text))
        if any(len(match[2]) > 9 for match in matches) or (
            sum(len(match[1]) * int(match[2]) for match in matches) > MAX_LENGTH
        ):
            raise InvalidValueError(_TOO_LONG)
        text = repeat.sub(lambda match: match[1] * int(match[2]), text)
    return limit_length(text)


def limit_length(text: str) -> str:
    if len(text) > MAX_LENGTH:
        raise InvalidValueError(_TOO_LONG)
    return text


def limit_expansion(layout: str) -> str:
    expand_repeats(layout)
    return layout
