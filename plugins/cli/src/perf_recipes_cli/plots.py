"""Plots for a page, as inline SVG whose size does not grow with the data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Literal, NamedTuple

import attrs

from perf_recipes_cli.terminal import printable

_WIDTH, _HEIGHT = 760, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 736, 10, 152
# These stay apart for colour-blind readers.
_CURVE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#000000")
_MARK_STYLES = (("#555555", "4 3"), ("#b3261e", "1.5 2.5"), ("#9a6700", "9 3"))
_MOST_DOTS = 120
_TICKS = 5

Point = tuple[float, float]


class Curve(NamedTuple):
    """One series of a `Plot`, in rising order of x. Values that are not finite are left out."""

    label: str
    xs: Sequence[float]
    ys: Sequence[float]
    style: Literal["line", "dashed", "dots", "line and dots"] = "line"


class Marks(NamedTuple):
    """Vertical lines in a `Plot`, at the places where one kind of event happened."""

    label: str
    xs: Sequence[float]


@attrs.frozen
class Plot:
    """A plot for `Page.plot`. Of the points in one pixel's width, the extremes are drawn."""

    title: str
    """What the y axis shows, with its unit."""
    x_label: str
    curves: Sequence[Curve]
    marks: Sequence[Marks] = ()
    x_range: tuple[float, float] | None = None
    """Default: that of the curves."""
    y_range: tuple[float, float] | None = None
    """Default: that of the curves. A value outside it is drawn at the edge."""
    x_ticks: Sequence[float] = ()
    """Default: round numbers."""


class _Axis(NamedTuple):
    low: float
    high: float
    start_pixel: int
    end_pixel: int

    def pixel(self, value: float) -> float:
        share = min(1, max(0, (value - self.low) / (self.high - self.low)))
        return round(self.start_pixel + share * (self.end_pixel - self.start_pixel), 1)

    def ticks(self, *, whole: bool = False) -> list[float]:
        rough = max((self.high - self.low) / _TICKS, 1 if whole else 0)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough * 0.8)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [multiple * step for multiple in multiples]


def as_html_text(text: object) -> str:
    """Return text that stays text in an element or an attribute."""
    return escape(printable(text))


def as_figure(plot: Plot) -> str:
    """Return the plot's HTML, or nothing if it has no point."""
    if not any(next(_points(curve), None) for curve in plot.curves):
        return ""
    xs = (x for curve in plot.curves for x, _ in _points(curve))
    ys = (y for curve in plot.curves for _, y in _points(curve))
    x_axis = _Axis(*_span(plot.x_range or xs, margin=0), _LEFT, _RIGHT)
    y_axis = _Axis(*_span(plot.y_range or ys, margin=0 if plot.y_range else 0.05), _BOTTOM, _TOP)
    shapes, legend, legend_of_marks = list(_axes(plot, x_axis, y_axis)), [], []
    for index, marks in enumerate(plot.marks):
        stroke = _stroke(*_MARK_STYLES[index % len(_MARK_STYLES)])
        if pixels := sorted({round(x_axis.pixel(x)) for x in marks.xs}):
            lines = "".join(f"M{pixel} {_TOP}V{_BOTTOM}" for pixel in pixels)
            shapes.append(f'<path class="marks" d="{lines}" {stroke}/>')
            legend_of_marks.append(_key(marks.label, f'<path d="M11 0V12" {stroke}/>'))
    for index, curve in enumerate(plot.curves):
        colour = _CURVE_COLOURS[index % len(_CURVE_COLOURS)]
        if pixels_of_curve := _extremes(curve, x_axis, y_axis):
            shapes.append(_drawn(curve, pixels_of_curve, colour))
            legend.append(_key(curve.label, _drawn(curve, [(3, 6), (19, 6)], colour, "key")))
    title = as_html_text(plot.title)
    return (
        f"<figure><figcaption><b>{title}</b>{''.join(legend + legend_of_marks)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">'
        f"{''.join(shapes)}</svg></figure>"
    )


def _points(curve: Curve) -> Iterator[Point]:
    return ((x, y) for x, y in zip(curve.xs, curve.ys, strict=True) if math.isfinite(x + y))


def _span(values: Iterable[float], margin: float) -> tuple[float, float]:
    low, high = math.inf, -math.inf
    for value in values:
        low, high = min(low, value), max(high, value)
    is_flat = high - low <= 1e-6 * abs(high)
    room = (abs(high) / 10 or 1) if is_flat else (high - low) * margin
    return (max(0, low - room) if low >= 0 else low - room), high + room


def _extremes(curve: Curve, x_axis: _Axis, y_axis: _Axis) -> list[Point]:
    """Return the highest and the lowest point in each column of pixels, so no spike is lost."""
    columns: dict[int, tuple[Point, Point]] = {}
    for x, y in _points(curve):
        column = round(x_axis.pixel(x))
        lowest, highest = columns.get(column, ((y, x), (y, x)))
        columns[column] = min(lowest, (y, x)), max(highest, (y, x))
    kept = sorted({(x, y) for extremes in columns.values() for y, x in extremes})
    return [(x_axis.pixel(x), y_axis.pixel(y)) for x, y in kept]


def _axes(plot: Plot, x_axis: _Axis, y_axis: _Axis) -> Iterator[str]:
    for tick in y_axis.ticks():
        y = y_axis.pixel(tick)
        yield f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{_number(tick)}</text>'
    are_whole = all(x == int(x) for curve in plot.curves for x, _ in _points(curve))
    for tick in plot.x_ticks or x_axis.ticks(whole=are_whole):
        x = x_axis.pixel(tick)
        yield f'<path class="axis" d="M{x} {_BOTTOM}v4"/>'
        yield f'<text x="{x}" y="{_BOTTOM + 17}" text-anchor="middle">{_number(tick)}</text>'
    yield f'<path class="axis" d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}"/>'
    middle, label = (_LEFT + _RIGHT) // 2, as_html_text(plot.x_label)
    yield f'<text x="{middle}" y="{_HEIGHT - 5}" text-anchor="middle">{label}</text>'


def _number(value: float) -> str:
    for letter, size in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.6g}{letter}"
    return f"{value:,.6g}"


def _stroke(colour: str, dashes: str = "none") -> str:
    return f'fill="none" stroke="{colour}" stroke-width="1.4" stroke-dasharray="{dashes}"'


def _drawn(curve: Curve, pixels: list[Point], colour: str, role: str = "curve") -> str:
    shapes = []
    if curve.style != "dots":
        stroke = _stroke(colour, "6 4" if curve.style == "dashed" else "none")
        points = " ".join(f"{x},{y}" for x, y in pixels)
        shapes.append(f'<polyline points="{points}" stroke-linejoin="round" {stroke}/>')
    has_room = len(pixels) <= _MOST_DOTS
    if curve.style == "dots" or len(pixels) == 1 or (curve.style == "line and dots" and has_room):
        shapes += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in pixels]
    return f'<g class="{role}">{"".join(shapes)}</g>'


def _key(label: str, sample: str) -> str:
    if not label:
        return ""
    return f'<span><svg viewBox="0 0 22 12">{sample}</svg>{as_html_text(label)}</span>'
