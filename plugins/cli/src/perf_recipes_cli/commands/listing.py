"""`list`: the installed models and recipes."""

from typing import Any

import attrs
import click

from perf_recipes import TASKS, Recipe, RecipeError, RecipeName, one_of, registry
from perf_recipes_cli import output
from perf_recipes_cli.arguments import json_option
from perf_recipes_cli.help_groups import command, option
from perf_recipes_cli.hf_configs import about_a_model_type
from perf_recipes_preflight import Layout, check_memory

_FILTERS = "Filters"
DOES_NOT_FIT = "! marks a recipe that is estimated not to fit its GPUs."


@command("list")
@click.argument("text", required=False, default="")
@option("--family", group=_FILTERS, metavar="NAME", help="List the recipes of this family.")
@option(
    "--model",
    group=_FILTERS,
    metavar="NAME",
    help="List the recipes of this model, as `list` without a filter names it.",
)
@option("--task", group=_FILTERS, metavar="TASK", help=f"List the recipes for {one_of(TASKS)}.")
@option(
    "--gpu", group=_FILTERS, metavar="TYPE", help="List the recipes for a GPU type, such as h100."
)
@option(
    "--gpus",
    "--num-gpus",
    "num_gpus",
    group=_FILTERS,
    type=int,
    metavar="N",
    help="List the recipes for N GPUs.",
)
@option(
    "--precision",
    group=_FILTERS,
    metavar="NAME",
    help="List the recipes in one precision: bf16, fp8cs, fp8ds, fp8sc, fp8mx or nvfp4.",
)
@option(
    "--published",
    group=_FILTERS,
    is_flag=True,
    help="List the recipes that have a published result.",
)
@option(
    "--all",
    "with_hidden",
    group=_FILTERS,
    is_flag=True,
    help="Also list the _dev and proxy recipes. --json always has them.",
)
@json_option
def list_command(
    text: str, published: bool, with_hidden: bool, as_json: bool, **filters: Any
) -> None:
    """List the models, or the recipes that match a filter.

    With TEXT, list the recipes whose names contain it. The _dev and proxy recipes are hidden,
    unless TEXT has that word or nothing else matches.
    """
    text = text.lower().replace("-", "_")
    recipes = [
        recipe
        for recipe in registry.find(**filters)
        if text in recipe.name and (recipe.published or not published)
    ]
    is_filtered = text or published or any(value is not None for value in filters.values())
    is_asked = with_hidden or as_json or not {"dev", "proxy"}.isdisjoint(text.split("_"))
    shown = recipes if is_asked else without_hidden(recipes)
    if shown and not (is_filtered or as_json):
        _print_models(shown)
    else:
        _print_matches(shown, filters, as_json=as_json)
    if not recipes:
        _suggest_another_way(text or filters["model"] or filters["family"] or "", filters["gpu"])
    if hidden := len(recipes) - len(shown):
        output.say(f"--all also lists {output.counted(hidden, '_dev or proxy recipe')}.")


def _suggest_another_way(name: str, gpu: str | None) -> None:
    if "rubin" in f"{name} {gpu}".lower():
        output.say("Vera Rubin is vrnvl72, and in a few recipes r100.")
    if hint := about_a_model_type(name):
        output.say(hint)


def without_hidden(recipes: list[Recipe]) -> list[Recipe]:
    """Leave out the _dev and proxy recipes, unless there are no others."""
    return [recipe for recipe in recipes if not recipe.parts.is_dev_or_proxy] or recipes


def _print_matches(recipes: list[Recipe], filters: dict[str, Any], *, as_json: bool) -> None:
    rows = [row for recipe in recipes if (row := describe(recipe))]
    if as_json:
        output.print_json(rows)
    elif rows:
        _print_recipes(rows)
    if not rows:
        output.say(f"No recipe matches.{_what_exists(filters)}")


def _print_models(recipes: list[Recipe]) -> None:
    by_model: dict[str, list[RecipeName]] = {}
    for recipe in recipes:
        by_model.setdefault(recipe.parts.model, []).append(recipe.parts)
    rows = []
    for model, names in by_model.items():
        tasks = [task for task in TASKS if any(name.task == task for name in names)]
        gpus = sorted({name.gpu for name in names})
        rows.append((model, len(names), " ".join(tasks), " ".join(gpus)))
    output.print_table(("model", "recipes", "tasks", "GPUs"), rows, numbers=".#")
    output.say(
        "`perf-recipes show MODEL` compares a model's recipes, and `list --help` the filters."
    )


def _print_recipes(rows: list[dict[str, Any]]) -> None:
    cells = [
        (
            row["name"],
            f"{row['layout']} FSDP" if row["uses_fsdp"] else row["layout"],
            row["global_batch_size"],
            f"{row['published']['tokens_per_second_per_gpu']:,.0f}" if row["published"] else "",
            "!" if row["estimated_not_to_fit"] else "",
        )
        for row in rows
    ]
    headers = ("recipe", "layout", "GBS", "tokens/s/GPU", "")
    output.print_table(headers, cells, numbers="..##", optional=("GBS", "layout"))
    if any(row["published"] for row in rows):
        output.say("Speeds are published results; `show` gives the source.")
    if too_large := [row for row in rows if row["estimated_not_to_fit"]]:
        output.say(DOES_NOT_FIT)
        for caveat in caveats_of(too_large):
            output.say(caveat)


def caveats_of(rows: list[dict[str, Any]]) -> list[str]:
    """Return what must be said of estimates for these rows' GPU types."""
    return list(dict.fromkeys(row["provisional"] for row in rows if row["provisional"]))


def describe(recipe: Recipe) -> dict[str, Any] | None:
    """Return a recipe's row as `--json` has it. A recipe that fails gets a warning instead."""
    try:
        layout = Layout.of(config := recipe.build())
    except RecipeError as error:
        output.say(f"warning: {error}")
        return None
    return {
        "name": recipe.name,
        "family": recipe.family,
        **recipe.parts._asdict(),
        "summary": recipe.summary,
        "layout": str(layout),
        "uses_fsdp": config.ddp.use_megatron_fsdp,
        "global_batch_size": layout.global_batch,
        "published": recipe.published and attrs.asdict(recipe.published),
        "note": recipe.note,
        "estimated_not_to_fit": any(p.code == "does-not-fit" for p in check_memory(config)),
        "provisional": config.cluster.hardware.caveat,
        "is_dev_or_proxy": recipe.parts.is_dev_or_proxy,
    }


def _what_exists(filters: dict[str, Any]) -> str:
    """Return the values that exist for each filter that matches nothing."""
    recipes = registry.find()
    if not recipes:
        return " No family is installed; they install as perf-recipes-<family>."
    hints = ""
    for name, value in filters.items():
        if value is not None and not registry.find(**{name: value}):
            values = {r.family if name == "family" else getattr(r.parts, name) for r in recipes}
            hints += f" There are recipes whose {name} is {one_of(sorted(values))}."
    return hints
