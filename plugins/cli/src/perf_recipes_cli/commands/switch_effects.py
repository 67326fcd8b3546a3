"""`show --explain`: what each speed switch does, and what the estimate loses without it."""

import textwrap

import click

from perf_recipes import ConfigContainer, RecipeError, blaming
from perf_recipes_cli import output
from perf_recipes_cli.expected_speed import NO_ESTIMATOR, expected_speed
from perf_recipes_preflight import (
    Switch,
    check,
    check_memory,
    known_switches,
    settle,
    turn_off,
)

_WIDTH = 78
_LEAST_SHOWN = 0.001


def explain_switches(config: ConfigContainer) -> None:
    speed, switches = expected_speed(config), _switches_on(config)
    click.echo()
    output.show("Speed switches", bold=True)
    if speed:
        _show_wrapped(
            f"The effects are estimates, not measurements, against {speed:,.0f} tokens/s a GPU. "
            f"Each is of one switch alone, so they do not add up. {config.cluster.hardware.caveat}"
        )
    else:
        output.show(NO_ESTIMATOR)
    for switch in switches:
        output.show(f"\n{switch.name}")
        _show_wrapped(switch.does or "Its plugin does not say what it does.", indent="  ")
        if speed:
            _show_wrapped(f"Without it: {_effect(config, switch, speed)}.", indent="  ")
    recorded = {key for switch in known_switches(config) for key in switch.keys}
    if others := [f"+{name}" for name in config.passthrough if f"+{name}" not in recorded]:
        click.echo()
        _show_wrapped(f"Passed through, with no record and no estimate: {', '.join(others)}.")


def _effect(config: ConfigContainer, switch: Switch, speed: float) -> str:
    if (without := _without(config, switch)) is None:
        return "this config cannot run"
    if (other_speed := expected_speed(without)) is None:
        return "there is no estimate"
    effect = _describe_change(other_speed / speed - 1)
    if _fits(config) and not _fits(without):
        effect += "; estimated not to fit in memory"
    staying = {other.name for other in _switches_on(without)} | {switch.name}
    if following := [other.name for other in _switches_on(config) if other.name not in staying]:
        effect += f"; this also turns off {', '.join(following)}"
    return effect


def _without(config: ConfigContainer, switch: Switch) -> ConfigContainer | None:
    """Return the config without a switch and what needs it, or None if that cannot start."""
    without = config.copy()
    try:
        turn_off(without, switch)
        settle(without, keep=config.diff(without).keys(), since=config)
    except RecipeError:
        return None
    is_back_on = switch.name in {other.name for other in _switches_on(without)}
    return None if is_back_on or any(problem.is_error for problem in check(without)) else without


def _describe_change(change: float) -> str:
    if abs(change) < 1e-9:
        return "unknown, since the estimate does not model its speed here"
    if abs(change) < _LEAST_SHOWN:
        return f"an estimated change of under {_LEAST_SHOWN:.1%}"
    return f"an estimated {abs(change):.1%} {'faster' if change > 0 else 'slower'}"


def _switches_on(config: ConfigContainer) -> list[Switch]:
    with blaming("a speed switch"):
        return [switch for switch in known_switches(config) if switch.is_on(config)]


def _fits(config: ConfigContainer) -> bool:
    return all(problem.code != "does-not-fit" for problem in check_memory(config))


def _show_wrapped(text: str, indent: str = "") -> None:
    output.show(textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent))
