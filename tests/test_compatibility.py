"""A program written against a release's functions, classes, flags and recipe names keeps working."""

import itertools

import pytest

from public_names import RELEASED, public_names


def by_position(parameters):
    """The names of the parameters that a caller can give by position, in order."""
    before_star = itertools.takewhile(lambda word: not word.startswith("*"), parameters)
    return [word.removesuffix("=") for word in before_star]


def named(parameters):
    return {word.removesuffix("=") for word in parameters if not word.startswith("*")}


def required(parameters):
    return {word for word in parameters if not word.startswith("*") and not word.endswith("=")}


def open_ends(parameters):
    """Which of `*args` and `**kwargs` there are, as their stars."""
    return {"*" * word.count("*") for word in parameters if word.startswith("*") and word != "*"}


def broken_calls(then, now):
    """Yield each way in which a call that fitted the old parameters does not fit the new."""
    positions = by_position(then)
    if by_position(now)[: len(positions)] != positions:
        yield f"no longer takes ({', '.join(positions)}) by position"
    if "**" not in open_ends(now):
        yield from (f"lost the parameter {name}" for name in sorted(named(then) - named(now)))
    yield from (f"now requires {name}" for name in sorted(required(now) - required(then)))
    yield from (f"lost its {stars}arguments" for stars in sorted(open_ends(then) - open_ends(now)))


def losses(line, today):
    """What today's product has lost of one line of a release's record."""
    kind, name, *then = line.split()
    if kind == "name":
        is_there = any(name == other for _, other in today)
        return [] if is_there else ["is gone"]
    if (kind, name) not in today:
        return ["is gone"]
    now = today[kind, name]
    if kind == "call":
        return list(broken_calls(then, now))
    return [f"lost {word}" for word in then if word not in now]


@pytest.fixture(scope="module")
def today():
    return {(kind, name): words for kind, name, words in public_names()}


def test_every_released_name_is_still_there(today):
    records = sorted(RELEASED.glob("*.txt"))
    assert records
    lost = [
        f"{line.split()[1]} {loss} (released in {record.stem})"
        for record in records
        for line in record.read_text().splitlines()
        for loss in losses(line, today)
    ]
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    ("then", "now", "is_break"),
    [
        ("call f a b=", "call f a b= c= * d=", False),
        ("call f a * b", "call f a b=", False),
        ("call f a b=", "call f a", True),
        ("call f a b=", "call f a c=", True),
        ("call f a b=", "call f a b", True),
        ("call f a b=", "call f a * b=", True),
        ("call f a b", "call f b a", True),
        ("call f a", "call f a * b", True),
        ("call f * a=", "call f * b=", True),
        ("call f *modules", "call f modules=", True),
        ("call f **values", "call f", True),
        ("call f", "call g", True),
        ("name X", "name Y", True),
        ("command check --json", "command check --gpus --json", False),
        ("command check --gpus --json", "command check --json", True),
        ("recipe a", "recipe b", True),
    ],
)
def test_what_counts_as_a_break(then, now, is_break):
    kind, name, *words = now.split()
    assert bool(losses(then, {(kind, name): words})) == is_break
