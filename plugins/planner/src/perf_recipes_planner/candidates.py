"""A layout that a plan offers, and the order in which they are offered."""

from typing import NamedTuple

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_planner.estimates import Estimate
from perf_recipes_planner.evidence import Level, Support, proven_speed
from perf_recipes_planner.search.choices import Choice, choice_of
from perf_recipes_preflight import Layout

CLEAR_GAIN = 0.1
"""On published runs, a smaller estimated gain is in the right order only 72% of the time."""
NOTABLE_GAIN = 0.03
"""A smaller one is noise, and nothing to gamble on."""
_DOUBTS: dict[Level, int] = {
    "current": 0, "measured": 1, "recipe": 2, "similar": 3, "none": 4, "slow": 4,
}  # fmt: skip
HAVE_RUN = ("current", "measured")


@attrs.frozen(repr=False)
class Candidate:
    """A config that a plan has found, with its estimate."""

    config: ConfigContainer
    estimate: Estimate
    support: Support = Support()  # noqa: RUF009 (a tuple)
    """Its `level` of evidence, the `measurement` of this layout if it has one, and its `risks`."""
    is_gamble: bool = False
    """Whether it has a risk, or is unmeasured and is estimated to beat the first by 3%."""

    def __repr__(self) -> str:
        return f"<Candidate {Layout.of(self.config)}: {self.estimate.summary}>"


class Claim(NamedTuple):
    """What decides whether a layout comes first."""

    speed: float
    support: Support
    is_own: bool = False

    @classmethod
    def of(cls, candidate: Candidate, *, is_own: bool) -> "Claim":
        """To come before a measured layout, another must clearly beat its measurement too."""
        proven = proven_speed(candidate.support, candidate.config, candidate.estimate)
        return cls(max(_speed(candidate), proven), candidate.support, is_own)

    @property
    def doubt(self) -> tuple[int, bool]:
        """If the config's own layout has run, so have its switches."""
        level = self.support.level
        return _DOUBTS[level], not (self.is_own and level in HAVE_RUN)


def first_choice(claims: list[Claim]) -> int:
    """Return the winner's place. It has the firmest evidence, or is clearly faster than that."""
    sound = [claim for claim in claims if not claim.support.is_avoidable] or claims
    first, *others = sorted(sound, key=lambda claim: (claim.doubt, -claim.speed))
    for claim in others:
        if claim.doubt > first.doubt and claim.speed >= first.speed * (1 + CLEAR_GAIN):
            first = claim
    return claims.index(first)


def in_order(
    found: list[Candidate], own: Candidate | None, published_speed: float = 0
) -> list[Candidate]:
    """Return the one to use, the fastest, the best measured one, and then the rest by speed.

    `own` is the config's own layout, if it is among those found. To come before it, another must
    clearly beat its `published_speed` too. Avoidable risks come last.
    """
    if not found:
        return []
    by_speed = sorted(found, key=lambda each: (-_speed(each), each is not own))
    claims = [Claim.of(each, is_own=each is own) for each in by_speed]
    claims = [c._replace(speed=max(c.speed, published_speed)) if c.is_own else c for c in claims]
    first = by_speed[first_choice(claims)]
    measured = [each for each in by_speed if each.support.is_measured]
    measured = measured or [each for each in by_speed if each.support.has_a_good_run]
    rest = sorted(by_speed, key=lambda each: each.support.is_avoidable)
    kept: dict[object, Candidate] = {}
    for candidate in (first, by_speed[0], *measured[:1], *rest):
        kept.setdefault(slot(choice_of(candidate.config), candidate.support), candidate)
    return [marked(candidate, first) for candidate in kept.values()]


def marked(candidate: Candidate, first: Candidate) -> Candidate:
    is_untried = candidate.support.level not in (*HAVE_RUN, "recipe")
    is_bolder = is_untried and candidate.estimate.fits and gain(candidate, first) >= NOTABLE_GAIN
    return attrs.evolve(candidate, is_gamble=is_bolder or bool(candidate.support.risks))


def slot(choice: Choice, support: Support) -> tuple[object, ...]:
    """A plan has one candidate for each grid, and others that have runs to show."""
    layout = choice.layout
    grid = (layout.tp, layout.pp, layout.cp, layout.ep, layout.etp or 1, choice.uses_fsdp)
    return *grid, support.is_measured, support.has_a_good_run


def gain(candidate: Candidate, over: Candidate) -> float:
    """Return by what share a candidate is estimated to be faster than another."""
    return _speed(candidate) / _speed(over) - 1


def _speed(candidate: Candidate) -> float:
    return candidate.estimate.tokens_per_second_per_gpu
