"""The options that turn a speed into days and money."""

import re
from collections.abc import Sequence

import click

from perf_recipes import find_gpu
from perf_recipes_cli import Number, Profile, Resolved, option
from perf_recipes_planner.budgets import Assumptions, Conditions

BUDGET = "Time and cost"
"""The title of these options in `--help`."""
PRICE = Number(0, 1e6)
_SCALES = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_COUNT = re.compile(
    r"""
    (?P<number>
        (\d{1,20} | \d{1,3}(,\d{3})+)  # 300000 or 300,000
        (\.\d{1,20})?
        (E\+?\d{1,2})?
    )
    \ ?(?P<scale>[KMBGT]?)
    """,
    re.VERBOSE,
)


def _parse_tokens(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> float | None:
    if text is None:
        return None
    match = _COUNT.fullmatch(text.upper().replace("_", "").strip())
    if not match or not (number := float(match["number"].replace(",", ""))):
        raise click.BadParameter("write a count such as 300B, 1.5T or 2e12")
    return number * _SCALES[match["scale"]]


tokens_option = option(
    "--tokens",
    group=BUDGET,
    metavar="COUNT",
    callback=_parse_tokens,
    help="Estimate the days of a real run on this many tokens, such as 300B or 1T.",
)


def prices_of(given: Sequence[str], gpus: Sequence[str]) -> dict[str, float]:
    """Return each GPU type's price. A price is written TYPE=PRICE, or in the types' order."""
    entries = [entry.rpartition("=") for word in given for entry in word.split(",")]
    names = [
        find_gpu(name.strip()).name if name else gpu
        for (name, _, _), gpu in zip(entries, gpus, strict=False)
    ]
    if entries and (len(entries) != len(gpus) or set(names) != set(gpus)):
        example = ",".join(f"{gpu}=2.50" for gpu in gpus)
        raise click.UsageError(f"give one --price for each GPU type, as in --price {example}")
    return {
        name: PRICE.convert(price, None, None)
        for name, (_, _, price) in zip(names, entries, strict=True)
    }


def assumptions_for(profile: Profile, resolved: Resolved) -> Assumptions:
    """A run that `--data` has only just made may save at another interval, like a benchmark."""
    values = {name: getattr(profile, name) for name in Conditions._fields}
    return Assumptions(**values).for_config(resolved.opened, resolved.typed_keys)
