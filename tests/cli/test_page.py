"""The page that `--html` writes."""

import math
import re
from html.parser import HTMLParser

import pytest

from perf_recipes import RecipeError
from perf_recipes_cli import Badge, Curve, Marks, Page, Plot
from perf_recipes_preflight import Problem

MARKUP = '"></title><img src=x>\x1b\udcff'


def saved(page, folder):
    page.save(folder / "page.html")
    return (folder / "page.html").read_text()


def plotted(folder, xs, ys, **settings):
    page = Page("title")
    page.plot(Plot("y", "x", [Curve("curve", xs, ys)], **settings))
    return saved(page, folder)


def heights(text):
    points = re.search(r'class="curve"><polyline points="([^"]*)"', text)[1]
    return [float(point.split(",")[1]) for point in points.split()]


def test_all_text_stays_text(tmp_path):
    page = Page(MARKUP, MARKUP)
    page.verdict(MARKUP, "bad", MARKUP)
    for add in (page.heading, page.paragraph, page.code):
        add(MARKUP)
    page.facts({MARKUP: MARKUP})
    page.table([MARKUP, MARKUP], [[MARKUP, Badge(MARKUP, "good")]], numbers="#.")
    page.problems([Problem("error", MARKUP, MARKUP, MARKUP)])
    page.plot(Plot(MARKUP, MARKUP, [Curve(MARKUP, [1, 2], [3, 4])], [Marks(MARKUP, [1])]))
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(text := saved(page, tmp_path))
    assert "svg" in tags
    assert "img" not in tags
    assert "\x1b" not in text


@pytest.mark.slow
def test_a_long_curve_makes_a_small_page_and_keeps_its_one_spike(tmp_path):
    ys = [9 if x == 54_321 else 1 for x in range(100_000)]
    text = plotted(tmp_path, range(100_000), ys)
    assert len(text) < 40_000
    assert heights(text).count(min(heights(text))) == 1


@pytest.mark.parametrize(
    "ys", [[0, 0], [5, 5], [1e-9, 2e-9], [-3, 1e99], [1, math.nan], [math.inf, 2]]
)
def test_any_values_are_drawn_inside_the_plot(tmp_path, ys):
    for height in heights(plotted(tmp_path, [1, 2], ys)):
        assert 0 < height < 190


def test_a_plot_without_a_point_is_left_out(tmp_path):
    assert "<figure" not in plotted(tmp_path, [1], [math.nan])


def test_only_a_page_of_ours_is_replaced(tmp_path):
    saved(Page("first"), tmp_path)
    assert "second" in saved(Page("second"), tmp_path)
    (tmp_path / "page.html").write_text("<!DOCTYPE html>\n<p>mine")
    with pytest.raises(RecipeError, match="no page of perf-recipes"):
        saved(Page("third"), tmp_path)
    assert (tmp_path / "page.html").read_text() == "<!DOCTYPE html>\n<p>mine"
