"""`diff`: the settings in which two configs differ."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs
import click

from perf_recipes import ConfigContainer, registry
from perf_recipes_cli import hookspecs, output
from perf_recipes_cli.arguments import complete_config, config_arguments
from perf_recipes_cli.changes import differences
from perf_recipes_cli.help_groups import OUTPUT, command, option
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_cli.sources import open_config
from perf_recipes_preflight import spell

_HF_CONFIG = "model.hf_config"
_ABSENT = "(absent)"


class _Row(NamedTuple):
    key: str
    a: str
    b: str
    means_the_same: bool = False


@command("diff")
@click.argument("first", metavar="A", shell_complete=complete_config)
@config_arguments(metavar="B", required=False)
@option(
    "--explain",
    group=OUTPUT,
    is_flag=True,
    help="Also list the settings that are written differently but mean the same.",
)
def diff_command(first: str, request: ConfigRequest, as_json: bool, explain: bool) -> None:
    """Show the settings in which two configs differ.

    A and B are recipes, config files or job folders. Overrides and options apply to B. Without B,
    they apply to a copy of A.
    """
    if request.source is None and not request.has_edits:
        raise click.UsageError("give a second config, or overrides or options that change A")
    if request.source is None and request.hf_config is None:
        request = attrs.evolve(request, source=first)
    a = open_config(first)
    b = request.resolve(a if request.source == first else None).config
    if as_json:
        changed = differences(a, b)
        output.print_json({key: {"a": in_a, "b": in_b} for key, (in_a, in_b) in changed.items()})
        return
    rows = list(_rows(a, b))
    shown = [(row.key, row.a, row.b) for row in rows if explain or not row.means_the_same]
    if shown:
        output.print_table(("setting", "A", "B"), shown)
    else:
        output.say("The two configs are the same.")
    if left_out := len(rows) - len(shown):
        settings = output.counted(left_out, "setting")
        output.say(f"Left out: {settings} with the same meaning in both. --explain lists them.")


def _rows(a: ConfigContainer, b: ConfigContainer) -> Iterator[_Row]:
    defaults_a, defaults_b = _engine_defaults(a), _engine_defaults(b)
    for key, (in_a, in_b) in differences(a, b).items():
        if key == _HF_CONFIG:
            yield from _hf_rows(key, in_a, in_b, a, b)
        elif key.startswith("+"):  # A pass-through of null is a value; an absent one is not.
            yield _Row(key, _entry(a.passthrough, key[1:]), _entry(b.passthrough, key[1:]))
        else:
            meant_a, text_a = _meaning(in_a, defaults_a.get(key))
            meant_b, text_b = _meaning(in_b, defaults_b.get(key))
            yield _Row(key, text_a, text_b, means_the_same=meant_a == meant_b)


def _engine_defaults(config: ConfigContainer) -> dict[str, Any]:
    defaults: dict[str, Any] = {"cluster.gpus_per_node": config.cluster.gpus_per_node}
    for _, answer in registry.plugins.call(hookspecs.perf_recipes_engine_defaults, config=config):
        if isinstance(answer, Mapping):
            defaults.update(answer)
    return defaults


def _meaning(value: Any, default: Any) -> tuple[Any, str]:
    """Return the value that the engine will use, and how to show it."""
    if value is None and default is not None:
        return default, f"{spell(default)} (default)"
    return value, spell(value)


def _hf_rows(
    prefix: str, in_a: dict[str, Any], in_b: dict[str, Any], a: ConfigContainer, b: ConfigContainer
) -> Iterator[_Row]:
    """Yield a row for each Hugging Face value that differs, going into nested mappings."""
    for name in in_a | in_b:
        key, value_a, value_b = f"{prefix}.{name}", in_a.get(name), in_b.get(name)
        is_in_both = name in in_a and name in in_b
        if is_in_both and value_a == value_b:
            continue
        if isinstance(value_a, dict) and isinstance(value_b, dict):
            yield from _hf_rows(key, value_a, value_b, a, b)
            continue
        if is_in_both:
            means_the_same = _filled_in(value_a, a) == _filled_in(value_b, b)
        else:
            # A lone `${field}` only points to a setting, which has a row of its own if it differs.
            means_the_same = _field_named(value_a or value_b, a if name in in_a else b) is not None
        yield _Row(key, _entry(in_a, name), _entry(in_b, name), means_the_same)


def _entry(values: Mapping[str, Any], name: str) -> str:
    return spell(values[name]) if name in values else _ABSENT


def _field_named(value: Any, config: ConfigContainer) -> str | None:
    """Return the model's field for which a Hugging Face value of `${field}` stands."""
    if isinstance(value, str) and value.startswith("${") and value.endswith("}"):
        field = value.removeprefix("${").removesuffix("}")
        return field if field in config.model.to_dict() else None
    return None


def _filled_in(value: Any, config: ConfigContainer) -> Any:
    field = _field_named(value, config)
    return getattr(config.model, field) if field else value
