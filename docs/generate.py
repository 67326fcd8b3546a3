"""Write the pages that follow from the code: python docs/generate.py [--check]"""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs
import click

from perf_recipes import ConfigContainer, Model, known_gpus, registry
from perf_recipes_cli.app import main
from perf_recipes_cli.output import describe_layout, describe_source
from perf_recipes_planner import estimate
from perf_recipes_planner.cost.constants import fitted
from perf_recipes_preflight import (
    CONFIG_RULES,
    ENGINE,
    EVERY_TRAIT,
    LAYOUT_RULES,
    TRAINED,
    Switch,
    known_switches,
    rules_by_kind,
)
from reference_page import reference

HEADER = "<!-- Written by docs/generate.py. Edit that, or the code. -->\n"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    cells = [[str(cell).replace("|", r"\|").replace("*", r"\*") for cell in line] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def catalogue() -> str:
    page = (
        "# Recipe catalogue\n\nSettings and published results come from NVIDIA's Megatron Bridge. "
        "Speeds are tokens/s a GPU.\nThe last two columns are [estimates](estimating.md), not "
        "measurements. Those for `vrnvl72` and `r100` rest on [provisional figures]"
        "(calibration.md#hardware).\n\n"
        "Other sizes, and Mistral, Gemma 3, MiniMax M2 and OLMoE, have no tuned recipes. "
        "[Models](models.md) lists all that\n`--hf-config` takes.\n"
    )
    recipes = registry.find()
    for family in sorted({recipe.family for recipe in recipes}):
        rows = []
        for recipe in registry.find(family=family):
            result = estimate(config := recipe.build())
            published = (
                f"{recipe.published.tokens_per_second_per_gpu:,.0f}" if recipe.published else ""
            )
            speed = f"{result.tokens_per_second_per_gpu:,.0f}"
            memory = result.verdict if result.fits else f"<b>{result.verdict}</b>"
            name = f"`{recipe.name}`{' (note)' * bool(recipe.note)}"
            rows.append(
                (
                    name,
                    describe_layout(config),
                    config.train.global_batch_size,
                    published,
                    speed,
                    memory,
                )
            )
        headers = ("Recipe", "Layout", "GBS", "Published", "Estimated", "Memory")
        page += f"\n## {family}\n\n{table(headers, rows)}"
    notes = dict.fromkeys(recipe.note for recipe in recipes if recipe.note)
    page += "\n## Notes\n\n" + table(
        ("Recipes", "Note"),
        [("<br>".join(f"`{r.name}`" for r in recipes if r.note == note), note) for note in notes],
    )
    sources = [(f"`{r.name}`", describe_source(r.published)) for r in recipes if r.published]
    return page + "\n## Sources of the published results\n\n" + table(("Recipe", "Source"), sources)


def rules() -> str:
    page = f"# Codes of `check`\n\nThe rules follow {ENGINE}. The codes are stable.\n"
    summaries: dict[tuple[str, str], list[str]] = {}
    of_kinds = (rule for kind in rules_by_kind(Model()).values() for rule in kind.rules)
    for rule in dict.fromkeys((*LAYOUT_RULES, *CONFIG_RULES, *of_kinds)):
        summaries.setdefault((rule.code, rule.severity), []).append(rule.summary)
    every = [
        (code, severity, " ".join(dict.fromkeys(texts)))
        for (code, severity), texts in summaries.items()
    ]
    for severity in ("error", "warning"):
        rows = [(f"`{code}`", summary) for code, kind, summary in sorted(every) if kind == severity]
        page += f"\n## {severity.title()}s\n\n{table(('Code', 'Meaning'), rows)}"
    return page


def switches() -> str:
    def verdict(switch: Switch) -> str:
        others = sorted(EVERY_TRAIT.difference(switch.right_with))
        if not switch.right_with:
            return "No real run"
        return f"All but {', '.join(others)}" if others else "All"

    def harms(switch: Switch) -> str:
        return " ".join(
            f"With {' or '.join(harm.traits)}{f' in {harm.releases[0]}' if harm.releases else ''}: "
            f"{harm.why}."
            for harm in switch.harms
        )

    rows = [
        (
            f"{s.name[0].upper()}{s.name[1:]}" + (f" (`{s.keys[0]}`)" if s.keys else ""),
            verdict(s),
            harms(s),
            "Trained" if s.evidence == TRAINED else f"`{s.evidence}`",
            "" if s.needs_several_gpus else "Yes",
        )
        for s in known_switches(ConfigContainer())
    ]
    return (
        "# Speed switches\n\nWhich of data, packs, images, adapters, weights and an export each "
        "switch is right with, unless a harm\napplies. [Real runs](real-runs.md#speed-switches) "
        "says what follows. A place in the source is in the `megatron` package\nof Bridge 0.8; "
        "nothing was run for those.\n\n"
        + table(("Switch", "Right with", "Known harm", "Evidence", "In a rehearsal"), rows)
    )


def commands() -> str:
    page = (
        "# Commands\n\n"
        "- **Configs.** Every command takes a config in the same way: a recipe's name, a config "
        "file, or a\n  job folder from `launch`. Of a job folder it reads only `config.yaml`, so "
        "`launch` needs the cluster's\n  options again.\n"
        "- **Changes.** Options such as `--data` and `--gpus` change other settings too. One line "
        "sums those up,\n  and `--explain` lists them. A note names any value of your own that "
        "was replaced.\n"
        "- **Output.** Tables and JSON go to standard output, and messages to standard error. With "
        "`--json`,\n  an error is JSON too, with `ok`, `error` and `problems`.\n"
        "- **Exit status.** It is 0 for success, 1 when the config or the run has an error, and 2 "
        "for input that\n  cannot be understood, such as an option with two different values.\n"
    )
    root = click.Context(main, info_name="perf-recipes")
    for name in main.list_commands(root):
        if (command := main.get_command(root, name)) is not None:
            context = click.Context(command, root, name, terminal_width=100, max_content_width=100)
            page += f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n"
    return page


def calibration() -> str:
    def shares(summary: dict[str, float], *keys: str) -> list[str]:
        return [f"{summary[key]:.1%}" for key in keys]

    def error_row(group: str) -> tuple[object, ...]:
        unseen, seen = fit["left_out"][group], fit["in_sample"][group]
        band = shares(unseen, "band", "within_band") if "band" in unseen else ["", ""]
        errors = (*shares(unseen, "median", "nine_in_ten"), *band, *shares(seen, "median"))
        return (group, unseen["runs"], *errors)

    fit, gpus = fitted(), known_gpus()
    first = (
        "all", "pretrain", "dense pretraining", "forced balance", "real routing", "sft", "lora",
        "eager fine-tuning", "mamba", "delta net", "compressed attention", "sparse attention",
        "rubin",
    )  # fmt: skip
    groups = (*first, *sorted(fit["left_out"].keys() - {*first, "memory"}), "memory")
    errors = table(
        ("Runs", "Count", "Median", "Nine in ten", "Band", "Within it", "Median, fitted"),
        [error_row(group) for group in groups],
    )
    order = fit["order"]
    learning = {
        scored: table(
            ("Learnt from", "Median", "Median, dense", "Nine in ten", "Band", "Within it"),
            [
                (name, *shares(row, "median", "dense", "nine_in_ten", "band", "within_band"))
                for name, row in rows.items()
            ],
        )
        for scored, rows in fit["learning"].items()
    }
    hardware = (
        "GPU", "GiB", "BF16 TFLOP/s", "FP8", "FP4", "HBM GB/s", "NVLink GB/s", "NVLink domain",
        "NIC Gbit/s", "GPUs a node", "Compute capability",
    )  # fmt: skip
    figures = [
        [value or "none" for value in attrs.astuple(gpu)[: len(hardware)]] for gpu in gpus.values()
    ]
    return (
        "# Calibration\n\nHow far the estimates are from published runs. [Estimating]"
        "(estimating.md#calibration) has the method\nand its limits.\n\n## Error\n\n"
        "The error of estimated speed, by task, kind of layer and source, with each run's whole "
        "source left out of\nthe fit. Only the last column is that of the shipped constants, which "
        'have seen every run. "Nine in ten" is\nthe error that 90% of the runs stay within, and '
        '"Band" the median band, whose sizes are also fitted without that source.\nEager '
        "fine-tuning is SFT and LoRA without CUDA graphs. The last row is that of peak allocated "
        "memory, whose\ntarget is 3%.\n\n"
        f"{errors}"
        f"\nOf {order['left_out']['pairs']} pairs of layouts of one job, "
        f"{order['left_out']['right']} are in the right order with their source left out, and\n"
        f"{order['in_sample']['right']} with it fitted. The target is nine in ten.\n"
        "\n## After `calibrate`\n\nThe error on a cluster's other runs, with its source left out "
        "of the constants: 20 seeded draws\nfrom each cluster that has four runs or more. The "
        "chosen runs are those that `sweep`'s rule picks,\nonce for each cluster. The targets are "
        "6.5% after three runs, 4% for dense models, and 4% after eight.\n\n"
        "On any other run, which may be a layout that was learnt from at another size or batch, "
        f"the targets are met:\n\n{learning['any run']}"
        "\nOn layouts that were not learnt from, which is what `plan` asks of a calibration, all "
        f"three are missed:\n\n{learning['new layouts']}"
        + "\n## Constants\n\nEach is described in the planner's `cost/constants.py`.\n\n"
        + table(
            ("Constant", "Value"),
            [(f"`{n}`", f"{v:.3g}") for n, v in fitted()["constants"].items()],
        )
        + "\n## Hardware\n\nPeaks (dense) and links follow NVIDIA/dgxc-benchmarking and NVIDIA's "
        "datasheets. Memory is what\nPyTorch reports in public logs.\n\n"
        + table(hardware, figures)
        + "\n- GH200 is from stas00/ml-engineering, in the node of Alps.\n"
        "- H20 is from alibaba/InferSim. Its node is assumed, and its NIC can also be 400 Gbit/s:"
        "\n  set `cluster.nic_gbit_per_second`. It takes H100's share of the peak, so with a peak "
        "this low its\n  estimates are likely too slow.\n"
        "- Vera Rubin (`vrnvl72`) has its memory, node and NIC from NVIDIA's system file in\n"
        "  mlcommons/training_results_v6.1.\n"
        + "".join(f"- {gpu.caveat}\n" for gpu in gpus.values() if gpu.provisional)
    )


if __name__ == "__main__":
    for write in (catalogue, rules, switches, commands, calibration, reference):
        path, text = Path(__file__).with_name(f"{write.__name__}.md"), HEADER + write()
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path.name} is out of date: run python docs/generate.py")
