"""The options that turn a speed into days and money."""

import re
from collections.abc import Callable
from typing import Any

import click

from perf_recipes_cli import Number
from perf_recipes_planner.estimates import Estimate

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


def budget_options(command: Callable[..., Any]) -> Callable[..., Any]:
    tokens = click.option(
        "--tokens", metavar="COUNT", callback=_parse_tokens, help="Train on this many, such as 1T."
    )
    price = click.option(
        "--price",
        type=Number(0, 1e6),
        metavar="PRICE",
        help="Of a GPU hour. With --tokens.",
    )
    return tokens(price(command))


def budget(estimate: Estimate, tokens: float | None, price: float | None) -> dict[str, float]:
    if tokens is None:
        if price is not None:
            raise click.UsageError("--price goes with --tokens")
        return {}
    days = {"days": estimate.days(tokens)}
    return days if price is None else days | {"cost": estimate.cost(tokens, price)}
