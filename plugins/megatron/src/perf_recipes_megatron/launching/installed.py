"""Finding the installed launchers, and setting aside those that are wrong or that clash."""

import collections
from collections.abc import Iterator
from typing import Any

import attrs
import click

from perf_recipes import PluginError, Plugins, RecipeError, one_of
from perf_recipes_cli import Profile, config_arguments
from perf_recipes_megatron import hookspecs
from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
from perf_recipes_megatron.launchers import BUILT_IN
from perf_recipes_megatron.launching.launcher_checks import fault_of, guarded
from perf_recipes_megatron.launching.site import SharedKeys

# The parameters and options of our commands that are neither a key nor about the config.
_COMMAND_WORDS = (
    "cluster", "config", "export", "force", "help", "launcher", "merge", "mock_tokenizer", "mount",
    "no_container", "no_resubmit", "out", "pick", "profile", "profiles", "rehearse", "request",
    "site", "submit", "top", "trace", "trust_remote_code",
)  # fmt: skip


@attrs.frozen
class Launchers:
    """The installed launchers. The first that is usable is the default."""

    usable: dict[str, Launcher]
    unusable: dict[str, str]
    """The reason why each of the others cannot be used."""

    def get(self, name: str | None) -> Launcher:
        if name is None:
            return next(iter(self.usable.values()))
        if name in self.unusable:
            raise PluginError(self.unusable[name])
        if name not in self.usable:
            raise RecipeError(
                f"no launcher {name!r} is installed; choose {one_of(self.usable)}, or install the "
                "plugin that has it"
            )
        return self.usable[name]

    @property
    def keys(self) -> dict[str, ProfileKey]:
        return {key.name: key for launcher in self.usable.values() for key in launcher.keys}


def installed_launchers(plugins: Plugins) -> Launchers:
    plugins.include(*BUILT_IN)
    if Launchers not in plugins.cache:
        launchers = _gather(plugins)
        plugins.cache[Launchers] = launchers
    found: Launchers = plugins.cache[Launchers]
    return found


def _gather(plugins: Plugins) -> Launchers:
    built_in: list[Launcher] = []
    added: list[tuple[Any, Launcher]] = []
    unusable: dict[str, str] = {}

    def set_aside(plugin: Any, launcher: Launcher, reason: str) -> None:
        problem = f"the launcher {launcher.name} cannot be used: {reason}"
        plugin.report(problem)
        if all(launcher.name != ours.name for ours in built_in):
            unusable[str(launcher.name)] = f"plugin {plugin}: {problem}"

    # Built-ins answer first, so all of them are known before a plugin's launcher is judged.
    for plugin, launcher in plugins.collect(hookspecs.perf_recipes_launchers):
        if plugin.is_built_in:
            built_in.append(launcher)
        elif not isinstance(launcher, Launcher):
            plugin.report(f"perf_recipes_launchers gave {launcher!r}, which is no Launcher")
        elif fault := fault_of(launcher) or _clash_with_ours(launcher, built_in):
            set_aside(plugin, launcher, fault)
        else:
            added.append((plugin, launcher))

    # Of two plugins that clash, neither wins: the order in which plugins load is arbitrary.
    claimants = collections.defaultdict(list)
    for plugin, launcher in added:
        for claim in _claims(launcher):
            claimants[claim].append(f"{launcher.name} of plugin {plugin}")
    usable = {launcher.name: launcher for launcher in built_in}
    for plugin, launcher in added:
        if shared := [claim for claim in _claims(launcher) if len(claimants[claim]) > 1]:
            rivals = " and by ".join(sorted(claimants[shared[0]]))
            set_aside(plugin, launcher, f"{shared[0]} is claimed by {rivals}")
        else:
            usable[launcher.name] = guarded(launcher, plugin.name)
    return Launchers(usable, {name: unusable[name] for name in unusable if name not in usable})


def _claims(launcher: Launcher) -> Iterator[str]:
    """Yield, in words, each name that no other launcher may have."""
    yield f"the name {launcher.name}"
    for key in launcher.keys:
        yield f"the key {key.name}"
        yield f"the option {key.option}"
        if key.type is bool:
            yield f"the option --no-{key.option.removeprefix('--')}"


def _clash_with_ours(launcher: Launcher, built_in: list[Launcher]) -> str | None:
    owners = dict.fromkeys(_claims_of_the_commands(), "the command `launch`")
    for ours in built_in:
        owners |= dict.fromkeys(_claims(ours), f"the built-in launcher {ours.name}")
    for claim in _claims(launcher):
        if claim in owners:
            return f"{claim} belongs to {owners[claim]}"
    for key in launcher.keys:
        if similar := Profile.key_like(key.name):
            return f"`estimate` and `report` would take the key {key.name} for a misspelt {similar}"
    return None


def _claims_of_the_commands() -> Iterator[str]:
    for word in (*attrs.fields_dict(SharedKeys), *_COMMAND_WORDS):
        yield f"the key {word}"
        yield f"the option --{word.replace('_', '-')}"
    with_config_arguments = click.command()(config_arguments()(lambda: None))
    for parameter in with_config_arguments.params:
        yield f"the key {parameter.name}"
        yield from (f"the option {option}" for option in parameter.opts)
