"""Several sizes and GPU types side by side, and the page for a budget meeting."""

import json
import re
from pathlib import Path

import pytest

from browser import chromium
from perf_recipes import load, registry, save, tuning
from perf_recipes_planner import budget
from perf_recipes_planner.cli.outlay import in_bytes, in_days, in_short, storage
from perf_recipes_preflight import for_training
from reference import EP, LLAMA_8B, QWEN_30B, edited

BUDGET = ("--tokens", "100B", "--html", "budget.html")


def text_of(page):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL).split())


def test_each_size_and_type_has_the_plan_that_it_has_alone(cli):
    words = ("plan", LLAMA_8B, "--tokens", "100B", "--top", 1, "--json")
    together = cli(*words, "--gpus", "16,32", "--gpu", "h100,b200", "--price", "2,5")
    plans = json.loads(together.stdout)["plans"]
    assert set(plans) == {"16 x h100", "32 x h100", "16 x b200", "32 x b200"}
    alone = cli(*words, "--gpus", 32, "--gpu", "b200", "--price", 5)
    assert plans["32 x b200"] == json.loads(alone.stdout)


def test_gpu_types_are_ranked_at_their_own_prices(cli):
    words = ("plan", LLAMA_8B, "--gpu", "h100", "--gpu", "b200", "--tokens", "100B", "--json")
    for prices, cheapest in (("h100=2,b200=50", "h100"), ("h100=2,b200=2", "b200")):
        plans = json.loads(cli(*words, "--price", prices).stdout)["plans"]
        assert next(iter(plans)) == cheapest


def test_a_real_run_keeps_its_batch_on_every_size_and_a_row_can_be_saved(cli):
    save(for_training(registry.get(LLAMA_8B), "/corpus"), "run.yaml")
    result = cli("plan", "run.yaml", "--gpus", "16,32", "--pick", 2, "--save", "next.yaml")
    assert result.exit_code == 0
    assert load("next.yaml").cluster.num_gpus == 32
    assert load("next.yaml").train.global_batch_size == 128


def test_the_tables_fit_eighty_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli("plan", QWEN_30B, "--gpus", "64,1024", "--tokens", "10T", "--price", 4).stdout
    rows = [line for line in shown.splitlines() if re.match(r"\d  ", line)]
    assert len(rows) == 4
    assert max(map(len, rows)) <= 80


@pytest.mark.parametrize("sizes", ["1,024", "8,", "8,many", "0"])
def test_sizes_that_are_none_are_refused(cli, sizes):
    assert cli("plan", LLAMA_8B, "--gpus", sizes).exit_code == 2


def test_the_page_has_the_answer_first_and_then_what_it_rests_on(cli):
    words = ("plan", LLAMA_8B, "--gpus", "1,16,32", "--price", 4, *BUDGET)
    first = json.loads(cli(*words, "--json").stdout)["plans"]["16 x h100"]["candidates"][0]
    page = Path("budget.html").read_text()
    text = text_of(page)
    low, high = first["estimate"]["days_range"]
    assert re.search(r"16 x h100: about [\d.]+ days and a cost of [\d,]+ The range is", text[:350])
    assert f"{low:.1f} to {high:.1f} days" in text
    assert "nothing fits 1 x h100" in text
    assert "0.00047 a GPU-day" in text
    assert "96.4 GB a checkpoint" in text  # FSDP saves 12 bytes for each of 8.03 B parameters.
    assert page.count("<figure>") == 2
    assert "://" not in page


def test_the_page_warns_of_gambles_provisional_gpus_and_what_is_not_modelled(cli):
    save(edited(QWEN_30B, {"model.hf_model_id": "<b>mine</b>"}), "mine.yaml")
    cli("plan", "mine.yaml", f"{EP}=4", "+model.novelty=1", "--gpus", 32, "--gpu", "vrnvl72", *BUDGET)  # fmt: skip
    page = Path("budget.html").read_text()
    answer = text_of(re.search('<div class="box verdict doubtful">.*?</div>', page)[0])
    assert "gamble" in answer
    assert "provisional" in answer
    assert "+model.novelty" in text_of(page)
    assert "perf-recipes sweep mine.yaml" in page
    assert "<b>mine</b>" not in page


def test_the_page_warns_of_a_batch_that_has_grown_too_large(cli):
    cli("plan", LLAMA_8B, "--gpus", 1024, *BUDGET)
    caveats = text_of(Path("budget.html").read_text()).partition("Caveats")[2]
    assert "134M tokens a step" in caveats


def test_sizes_whose_batches_differ_are_said_to_train_differently(cli):
    words = ("plan", LLAMA_8B, "--gpus", "16,32")
    assert "do not train alike" in " ".join(cli(*words).stdout.split())
    assert "alike" not in cli(*words, "train.global_batch_size=256").stdout


def test_storage_that_differs_between_the_options_is_a_range():
    """8.03 B parameters of 14 bytes, or of 12 with FSDP."""
    configs = (registry.get(LLAMA_8B), edited(LLAMA_8B, {}))
    tuning.use_fsdp(configs[1])
    text = storage(*(budget(config, 1e12) for config in configs))
    assert text.startswith("96.4 GB to 112 GB a checkpoint, and 289 GB to 337 GB for the 3 kept")


def test_a_page_needs_tokens(cli):
    assert "--html goes with --tokens" in cli("plan", LLAMA_8B, "--html", "budget.html").stderr


@pytest.mark.slow
def test_the_page_prints_on_a_few_sheets(cli):
    cli("plan", LLAMA_8B, "--gpus", "16,32,64", "--price", 4, *BUDGET)
    chromium(Path("budget.html"), f"--print-to-pdf={Path('budget.pdf').resolve()}")
    assert len(re.findall(rb"/Type\s*/Page\b", Path("budget.pdf").read_bytes())) in (2, 3)


@pytest.mark.parametrize(
    ("show", "number", "text"),
    [
        (in_short, 6_171_234, "6.17M"),
        (in_short, 999_999, "1M"),
        (in_short, 712_345, "712,000"),
        (in_days, 252.6, "253"),
        (in_days, 99.97, "100"),
        (in_days, 0.0312, "0.031"),
        (in_bytes, 2.3e12, "2.3 TB"),
    ],
)
def test_figures_have_no_more_digits_than_they_deserve(show, number, text):
    assert show(number) == text


def test_the_page_is_of_the_row_that_is_picked(cli):
    found = json.loads(cli("plan", QWEN_30B, *BUDGET, "--pick", 3, "--json").stdout)["candidates"]
    days = [in_days(row["estimate"]["days"]) for row in found]
    assert days[0] != days[2]
    page = text_of(Path("budget.html").read_text())
    assert f"16 x h100: about {days[2]} days" in page
    assert (
        f"row 3 of the plan, picked over the recommended layout, which takes about {days[0]}"
        in page
    )
    assert found[2]["layout"] in page


def test_the_sweeps_of_a_comparison_have_a_folder_each(cli):
    words = ("plan", "qwen3_235b_a22b_pretrain_256gpu_gb200_fp8mx", "--data", "/d", "--json")
    plans = json.loads(cli(*words, "--gpus", "256,512").stdout)["plans"].values()
    assert [plan["sweep"].split()[-1] for plan in plans] == ["trials-256-gb200", "trials-512-gb200"]


def test_a_picked_row_that_misses_the_deadline_is_called_late(cli):
    words = ("plan", LLAMA_8B, "--tokens", "100B", "--days", 8, "--pick", 3, "--json")
    result = cli(*words)
    assert json.loads(result.stdout)["candidates"][2]["estimate"]["days"] > 8
    assert "Row 3 is expected to be late" in result.stderr
