"""Reading a time limit."""

import math
import re

from perf_recipes import RecipeError

_TIME = re.compile(r"(?:(?P<days>\d{1,9})-)?(?P<clock>\d{1,9}(?::\d{1,9}){0,2})", re.ASCII)
_NO_LIMIT = re.compile("UNLIMITED|INFINITE", re.ASCII | re.IGNORECASE)


def minutes_of(time: str) -> int | None:
    """Return a limit in whole minutes, rounded up, or None if it means no limit, as 0 does.

    The forms are Slurm's: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    """
    if _NO_LIMIT.fullmatch(time):
        return None
    if not (match := _TIME.fullmatch(time)):
        raise RecipeError(f"time {time!r} is not minutes, HH:MM:SS or D-HH:MM:SS")
    numbers = [int(number) for number in match["clock"].split(":")]
    starts_with_hours = match["days"] is not None or len(numbers) == 3
    if not starts_with_hours:
        numbers.insert(0, 0)
    while len(numbers) < 3:
        numbers.append(0)
    hours, minutes, seconds = numbers
    hours += 24 * int(match["days"] or 0)
    total = 60 * hours + minutes + math.ceil(seconds / 60)
    return total if total > 0 else None
