"""`list` and `plugins`: what is installed."""

from typing import Any

import attrs
import click

from perf_recipes import Recipe, RecipeError, RecipeName, hookspecs, known_gpus, one_of, registry
from perf_recipes_cli import output
from perf_recipes_cli.arguments import json_option
from perf_recipes_preflight import Layout, check_memory
from perf_recipes_preflight import hookspecs as rule_hookspecs


@click.command("list")
@click.argument("text", required=False, default="")
@click.option("--family")
@click.option("--model")
@click.option("--task", help="pretrain, sft or lora.")
@click.option("--gpu", metavar="TYPE")
@click.option("--gpus", "--num-gpus", "num_gpus", type=int, metavar="N")
@click.option("--precision", help="bf16, fp8cs, fp8ds, fp8sc, fp8mx or nvfp4.")
@click.option("--published", is_flag=True, help="Only recipes with a published result.")
@json_option
def list_command(text: str, published: bool, as_json: bool, **filters: Any) -> None:
    """List the models. With a filter, or TEXT that their names have, list the recipes."""
    recipes = [
        recipe
        for recipe in registry.find(**filters)
        if text.lower() in recipe.name and (recipe.published or not published)
    ]
    is_filtered = text or published or any(value is not None for value in filters.values())
    if recipes and not (is_filtered or as_json):
        _print_models(recipes)
        return
    rows = [row for recipe in recipes if (row := _describe(recipe))]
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
    rows = [
        (
            model,
            len(names),
            " ".join(
                task for task in ("pretrain", "sft", "lora") if task in {n.task for n in names}
            ),
            " ".join(sorted({name.gpu for name in names})),
        )
        for model, names in by_model.items()
    ]
    output.print_table(("model", "recipes", "tasks", "GPUs"), rows, numbers=".#")
    output.say("`perf-recipes list MODEL` shows a model's recipes, and `list --help` the filters.")


def _print_recipes(rows: list[dict[str, Any]]) -> None:
    cells = [
        (
            row["name"],
            row["layout"],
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
    if any(row["estimated_not_to_fit"] for row in rows):
        output.say("! marks a recipe that is estimated not to fit its GPUs.")


def _describe(recipe: Recipe) -> dict[str, Any] | None:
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
        "global_batch_size": layout.global_batch,
        "published": recipe.published and attrs.asdict(recipe.published),
        "note": recipe.note,
        "estimated_not_to_fit": any(p.code == "does-not-fit" for p in check_memory(config)),
    }


def _what_exists(filters: dict[str, Any]) -> str:
    recipes = registry.find()
    if not recipes:
        return " No family is installed; they install as perf-recipes-<family>."
    hints = ""
    for name, value in filters.items():
        if value is not None and not registry.find(**{name: value}):
            values = {r.family if name == "family" else getattr(r.parts, name) for r in recipes}
            hints += f" The {name} is one of {one_of(sorted(values))}."
    return hints


@click.command("plugins")
@json_option
def plugins_command(as_json: bool) -> None:
    """List the plugins, and what is wrong with any of them."""
    recipes = registry.find()
    known_gpus()
    for spec in (*vars(hookspecs).values(), *vars(rule_hookspecs).values()):
        if getattr(spec, "__name__", "").startswith(hookspecs.PROJECT) and callable(spec):
            registry.plugins.implementations(spec)
    registry.plugins.report_unknown_hooks()
    rows: list[dict[str, Any]] = [
        {
            key: getattr(plugin, key)
            for key in ("name", "distribution", "version", "blocked", "problems")
        }
        | {"recipes": sum(recipe.family == plugin.name for recipe in recipes)}
        for plugin in registry.plugins
    ]
    if as_json:
        output.print_json(rows)
        return
    cells = [
        (
            row["name"],
            f"{row['distribution']} {row['version']}" if row["distribution"] else "unknown",
            row["recipes"] or "",
            "blocked" if row["blocked"] else "\n".join(row["problems"]) or "ok",
        )
        for row in rows
    ]
    output.print_table(("plugin", "distribution", "recipes", "status"), cells, numbers="..#")
