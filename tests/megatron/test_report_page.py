"""`report --html`."""

import html
import json
import re
from pathlib import Path

import pytest

from browser import chromium
from logs import run_lines, step_lines
from reference import QWEN_30B

MARKUP = "<img src=x onerror=alert(1)>"
# Run in the page, it writes what the browser has laid out in place of the page.
MEASURE = """<script>document.body.textContent = JSON.stringify({
  images: document.images.length,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  curves: [...document.querySelectorAll('figure > svg')].map(
    svg => svg.querySelector('.curve').getBoundingClientRect().width / svg.clientWidth),
  text: document.body.innerText,
})</script>"""


def eventful_log():
    """A failure and a restart, a spike of the loss, and a slowdown."""
    lines = []
    for step in [*range(1, 250), None, *range(201, 601)]:
        if step is None:
            lines.append(f"[rank3]: uncorrectable ECC error {MARKUP} {'x' * 300}")
            continue
        lines += step_lines(step, 26 if step > 500 else 20, total=1000)
        if step == 300:
            lines[-1] = re.sub(r"lm loss: \S+", "lm loss: 1.500000E+01", lines[-1])
        if step % 100 == 0:
            lines.append(f" validation loss at iteration {step} | lm loss value: 8.1E+00 |")
    return lines


@pytest.fixture
def write(cli):
    def run(lines, *words):
        Path("run.log").write_text("\n".join(lines))
        return cli("report", QWEN_30B, *words, "--log", "run.log", "--html", "run.html")

    return run


def words_of_the_page():
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", Path("run.html").read_text())).split())


def test_the_page_says_all_that_the_terminal_does(write):
    shown = write(eventful_log(), "model.cuda_graph_impl=none", "--min-ratio", 0.9).stdout
    page = words_of_the_page()
    assert "model.cuda_graph_impl=transformer_engine" in page
    for word in shown.split():
        assert word[:60] in page


def test_the_whole_run_is_plotted_and_marked_whatever_the_window(write):
    write(eventful_log(), "--window", "30-40")
    figures = re.findall("<figure>.*?</figure>", Path("run.html").read_text())
    titles = [re.search("<b>(.*?)</b>", figure)[1] for figure in figures]
    assert titles == ["Loss", "Step time, s", "Gradient norm", "Learning rate"]
    for label in ("training", "validation", "restart", "loss spike", "slowdown", ">600<"):
        assert label in figures[0]


@pytest.mark.parametrize(
    "lines",
    [
        ["CUDA out of memory"],
        run_lines(steps=[1]),
        run_lines(nan_from=1),
        [line for line in run_lines() if "Step Time" in line],
    ],
)
def test_a_run_with_little_to_plot_has_a_page(write, lines):
    write(lines)
    assert "The run has" in words_of_the_page()


def test_a_file_of_the_users_is_refused_before_any_work(write):
    Path("run.html").write_text("mine")
    result = write(run_lines())
    assert result.exit_code == 2
    assert not result.stdout
    assert Path("run.html").read_text() == "mine"


@pytest.mark.slow
def test_a_browser_draws_the_plots_and_shows_the_logs_markup_as_text(write):
    write(eventful_log())
    # The page allows no script, so the copy that measures itself goes without that policy.
    page = re.sub(
        '<meta http-equiv="Content-Security-Policy"[^>]*>', "", Path("run.html").read_text()
    )
    Path("measured.html").write_text(page.replace("</body>", f"{MEASURE}</body>"))
    dom = chromium(Path("measured.html"), "--dump-dom", "--window-size=700,900")
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen["images"] == 0
    assert MARKUP in seen["text"]
    assert seen["overflow"] == 0
    assert len(seen["curves"]) == 4
    assert min(seen["curves"]) > 0.8
