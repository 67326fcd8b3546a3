"""From a command's arguments to a config, keeping track of where each value came from."""

import os
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import (
    SUFFIXES,
    ConfigContainer,
    Recipe,
    RecipeError,
    RecipeName,
    load,
    parse_overrides,
    registry,
)
from perf_recipes_cli.output import say
from perf_recipes_preflight import (
    as_overrides,
    follow_tp_preset,
    for_engine,
    for_training,
    move,
    scale,
    spell,
)

Source = Literal["file", "command line", "derived"]
_BATCH = "train.global_batch_size"
_FLAG_KEYS = {"gpu": "cluster.gpu", "gpus": "cluster.num_gpus", "engine": "cluster.engine"}


@attrs.frozen
class Change:
    key: str
    old: Any
    new: Any
    source: Source

    def __str__(self) -> str:
        return f"{self.key}: {spell(self.old)} -> {spell(self.new)} ({self.source})"


def differences(before: ConfigContainer, after: ConfigContainer) -> dict[str, tuple[Any, Any]]:
    """The settings that differ, and then the variables that follow from them."""
    changed = before.diff(after)
    old, new = before.environment(), after.environment()
    variables = {f"env_vars.{name}": (old.get(name), new.get(name)) for name in old | new}
    settings = {key: pair for key, pair in changed.items() if not key.startswith("env_vars.")}
    return settings | {key: pair for key, pair in variables.items() if pair[0] != pair[1]}


def say_changes(changed: dict[str, tuple[Any, Any]], source: str) -> None:
    if changed:
        say(f"changed ({source}): {as_overrides({key: new for key, (_, new) in changed.items()})}")


def _mention_tuned_recipes(opened: ConfigContainer, moved: ConfigContainer) -> None:
    """A move only replaces what cannot run. A recipe for that GPU has also been tuned on it."""
    origin, gpu = RecipeName.parse(opened.origin or ""), moved.cluster.gpu
    if origin is None or gpu in (origin.gpu, opened.cluster.gpu):
        return
    tuned = registry.find(model=origin.model, task=origin.task, gpu=gpu)

    def distance(recipe: Recipe) -> tuple[object, ...]:
        parts = recipe.parts
        is_other_precision = parts.precision != moved.mixed_precision.name
        return (
            is_other_precision,
            parts.variant != origin.variant,
            abs(parts.num_gpus - origin.num_gpus),
        )

    if tuned:
        say(f"note: a recipe is tuned for {gpu}, and may be faster: {min(tuned, key=distance)}")


def open_config(source: str) -> ConfigContainer:
    """A recipe by its name, or a file."""
    path = Path(source)
    is_file = path.suffix.lower() in SUFFIXES or path.name != source
    return load(path) if is_file or os.path.isfile(path) else registry.get(source)


@attrs.define
class Resolved:
    config: ConfigContainer
    opened: ConfigContainer
    """The recipe or the file, before the command line."""
    typed_keys: set[str]

    @property
    def batch_is_given(self) -> bool:
        return _BATCH in self.typed_keys

    def changes(self) -> list[Change]:
        """Every value that differs from the recipe's, as far as the recipe is installed."""
        recipe = self.opened
        if recipe.origin in registry.names():
            recipe = registry.get(recipe.origin or "")
        from_file, since = recipe.diff(self.opened), differences(self.opened, self.config)
        return [
            Change(
                key, old, new, "file" if key in from_file and key not in since else self._by(key)
            )
            for key, (old, new) in differences(recipe, self.config).items()
        ]

    def announce(self) -> None:
        """Tell the user every value that the command line changed, directly or not."""
        for key, (old, new) in differences(self.opened, self.config).items():
            say(f"changed {Change(key, old, new, self._by(key))}")

    def announce_briefly(self) -> None:
        """Only what followed from the command line, for commands whose answer would be buried."""
        changed = differences(self.opened, self.config)
        say_changes({key: changed[key] for key in changed if key not in self.typed_keys}, "derived")

    def _by(self, key: str) -> Source:
        return "command line" if key in self.typed_keys else "derived"


@attrs.frozen(kw_only=True)
class ConfigRequest:
    """The arguments that every command takes for a config."""

    source: str | None
    overrides: tuple[str, ...] = ()
    gpus: int | None = None
    gpu: str | None = None
    engine: str | None = None
    data: tuple[str, ...] = ()
    training: dict[str, Any] = attrs.Factory(dict)

    @property
    def has_edits(self) -> bool:
        return self != ConfigRequest(source=self.source)

    def config(self) -> ConfigContainer:
        """The config, after announcing what changed."""
        resolved = self.resolve()
        resolved.announce()
        return resolved.config

    def resolve(self, opened: ConfigContainer | None = None) -> Resolved:
        opened = opened or open_config(self.source or "")
        if self.training and not self.data:
            raise RecipeError("--tokenizer, --steps and --checkpoint-dir go with --data")
        changes = parse_overrides(self.overrides)
        config = opened.copy()
        config.update(changes)
        typed = {*opened.diff(config), *config.keys_of(changes)}
        if "mixed_precision" in typed:
            follow_tp_preset(config, opened, keep=typed)
        for flag, key in _FLAG_KEYS.items():
            if getattr(self, flag) and key in typed:
                raise RecipeError(f"--{flag} and {key}= are one setting; give one of them")
        if self.data:
            config = self._for_training(config, changes, typed)
        if self.gpu:
            config = move(config, self.gpu, keep=typed)
            _mention_tuned_recipes(opened, config)
            typed.add("cluster.gpu")
        if self.engine is not None:
            config = for_engine(config, self.engine, keep=typed)
            typed.add("cluster.engine")
        if self.gpus:
            if _BATCH in typed:
                config.cluster.num_gpus = self.gpus
            else:
                config = scale(config, self.gpus)
            typed.add("cluster.num_gpus")
        return Resolved(config, opened, typed)

    def _for_training(
        self, config: ConfigContainer, changes: dict[str, Any], typed: set[str]
    ) -> ConfigContainer:
        options = dict(self.training)
        if "train.train_iters" in typed:
            options.setdefault("steps", config.train.train_iters)
        # A precision that is given by its name still gets the numerics of training.
        overrides = {key: value for key, value in changes.items() if key != "mixed_precision"}
        return for_training(config, self.data, overrides=overrides, **options)
