"""The options that turn a speed into days and money."""

import re
from collections.abc import Sequence

import click

from perf_recipes import find_gpu
from perf_recipes_cli import Number
from perf_recipes_planner.estimates import Estimate

PRICE = Number(0, 1e6)
_SCALES = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}


def _parse_tokens(
    context: click.Context, option: click.Parameter, text: str | None
) -> float | None:
    if text is None:
        return None
    plain = text.upper().replace("_", "").strip()
    match = re.fullmatch(
        r"((?:\d{1,20}|\d{1,3}(?:,\d{3})+)(?:\.\d{1,20})?(?:E\+?\d{1,2})?) ?([KMBGT]?)", plain
    )
    if not match or not (count := float(match[1].replace(",", ""))):
        raise click.BadParameter("write a count such as 300B, 1.5T or 2e12")
    return count * _SCALES[match[2]]


tokens_option = click.option(
    "--tokens", metavar="COUNT", callback=_parse_tokens, help="Train on this many, such as 1T."
)


def prices_of(given: Sequence[str], gpus: Sequence[str]) -> dict[str, float]:
    """By GPU type, from prices in the order of the types, or from TYPE=PRICE."""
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


def budget(estimate: Estimate, tokens: float | None, price: float | None) -> dict[str, float]:
    if tokens is None:
        if price is not None:
            raise click.UsageError("--price goes with --tokens")
        return {}
    days = {"days": estimate.days(tokens)}
    return days if price is None else days | {"cost": estimate.cost(tokens, price)}
