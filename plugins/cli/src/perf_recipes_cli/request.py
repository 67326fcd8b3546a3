"""From a command's arguments to a config, keeping track of where each value came from."""

import os
import shlex
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import (
    SUFFIXES,
    ConfigContainer,
    Lora,
    Recipe,
    RecipeError,
    RecipeName,
    load,
    parse_overrides,
    registry,
)
from perf_recipes_cli.hf_configs import open_hf_config
from perf_recipes_cli.importers import importer_for
from perf_recipes_cli.output import say
from perf_recipes_preflight import (
    as_overrides,
    drop_doubtful,
    fine_tuning_batch,
    follow_tp_preset,
    for_engine,
    for_task,
    for_training,
    given_up,
    has_task,
    is_real_run,
    move,
    names_rows,
    scale,
    set_epochs,
    set_steps,
    settle,
    spell,
    use_training_numerics,
    with_weights,
)

Source = Literal["file", "command line", "derived"]
_BATCH = "train.global_batch_size"
_FLAG_KEYS = {
    "gpu": "cluster.gpu",
    "gpus": "cluster.num_gpus",
    "engine": "cluster.engine",
    "weights": "checkpoint.pretrained_checkpoint",
}


@attrs.frozen
class Change:
    key: str
    old: Any
    new: Any
    source: Source

    def __str__(self) -> str:
        return f"{self.key}: {_shown(self.old)} -> {_shown(self.new)} ({self.source})"


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, str) and not value.strip() else spell(value)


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
    try:
        return load(path) if is_file or os.path.isfile(path) else registry.get(source)
    except RecipeError:
        if (importer := importer_for(path)) is None:
            raise
    raise RecipeError(
        f"{source} is {importer.name}, not a config. Make one of it: "
        f"perf-recipes import {shlex.quote(source)} --gpu TYPE --save mine.yaml"
    )


@attrs.define
class Resolved:
    config: ConfigContainer
    opened: ConfigContainer
    """The recipe or the file, before the command line."""
    typed_keys: set[str]

    @property
    def batch_is_given(self) -> bool:
        return _BATCH in self.typed_keys

    @property
    def becomes_fine_tuning(self) -> bool:
        """Its batch is then the task's, which does not grow with the GPUs."""
        task = self.config.task
        return self.config.dataset.is_for_fine_tuning and not has_task(self.opened, task)

    def use_gpus(self, count: int) -> None:
        if self.batch_is_given:
            self.config.cluster.num_gpus = count
        else:
            self.config = scale(self.config, count)
            if self.becomes_fine_tuning:
                self.config.train.global_batch_size = fine_tuning_batch(self.config)
        self.typed_keys.add("cluster.num_gpus")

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
        self._say_what_is_given_up()

    def announce_briefly(self) -> None:
        """Only what followed from the command line, for commands whose answer would be buried."""
        changed = differences(self.opened, self.config)
        say_changes({key: changed[key] for key in changed if key not in self.typed_keys}, "derived")
        self._say_what_is_given_up()

    def _say_what_is_given_up(self) -> None:
        if is_real_run(self.config) and (names := given_up(self.opened, self.config)):
            say(f"note: this real run gives up {'; '.join(names)}.")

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
    hf_config: str | None = None
    task: str | None = None
    weights: str | None = None

    @property
    def has_edits(self) -> bool:
        return self != ConfigRequest(source=self.source)

    def without_paths(self) -> tuple["ConfigRequest", list[str]]:
        """`--log a b`, as a shell's wildcard gives it, leaves b among the overrides."""
        paths = [word for word in self.overrides if "=" not in word or os.path.exists(word)]
        overrides = tuple(word for word in self.overrides if word not in paths)
        return attrs.evolve(self, overrides=overrides), paths

    def config(self) -> ConfigContainer:
        """The config, after announcing what changed."""
        resolved = self.resolve()
        resolved.announce()
        return resolved.config

    def resolve(self, opened: ConfigContainer | None = None) -> Resolved:
        if opened is None and self.hf_config is not None:
            opened = open_hf_config(self.hf_config)
        opened = opened or open_config(self.source or "")
        changes = parse_overrides(self.overrides)
        config = opened.copy()
        if self.task == "lora":
            config.peft = config.peft or Lora()  # So that its settings can be given.
        unedited = config.copy()
        config.update(changes)
        typed = {*unedited.diff(config), *config.keys_of(changes)}
        for flag, key in _FLAG_KEYS.items():
            if getattr(self, flag) and key in typed:
                raise RecipeError(f"--{flag} and {key}= are one setting; give one of them")
        if self.task:
            config = for_task(opened, self.task, overrides=changes)
        if "mixed_precision" in typed:
            follow_tp_preset(config, opened, keep=typed)
        # A precision that is given by its name still gets the numerics of training.
        overrides = {key: value for key, value in changes.items() if key != "mixed_precision"}
        if self.weights is not None:
            config = with_weights(config, self.weights)
            config.update(overrides)
            typed.add("checkpoint.pretrained_checkpoint")
        if "mixed_precision" in typed and is_real_run(opened):
            _follow_precision(config, opened, overrides)
        if _BATCH in typed and "train.fit_batch_to_data" not in typed:
            config.train.fit_batch_to_data = None
        config = self._for_training(config, overrides, typed)
        if self.gpu:
            config = move(config, self.gpu, keep=typed)
            _mention_tuned_recipes(opened, config)
            typed.add("cluster.gpu")
        if self.engine is not None:
            config = for_engine(config, self.engine, keep=typed)
            typed.add("cluster.engine")
        resolved = Resolved(config, opened, typed)
        if self.gpus:
            resolved.use_gpus(self.gpus)
        return resolved

    def _for_training(
        self, config: ConfigContainer, overrides: dict[str, Any], typed: set[str]
    ) -> ConfigContainer:
        options = dict(self.training)
        lengths = {"steps": "train_iters", "epochs": "num_epochs"}
        for option, name in lengths.items():
            if f"train.{name}" in typed and (length := getattr(config.train, name)):
                options.setdefault(option, length)
        if self.data and self.task in ("sft", "lora") and "steps" not in options:
            options.setdefault("epochs", config.train.num_epochs or 1)
        if self.data:
            config = for_training(config, self.data, overrides=overrides, **options)
            dataset = config.dataset
            has_rows = dataset.kind == "pretrain" and any(map(names_rows, dataset.data_path or ()))
            if has_rows and self.task == "pretrain":
                dataset.text_column = dataset.text_column or "text"
        elif self.training.keys() - lengths.keys() or (self.training and not _is_real(config)):
            raise RecipeError("--tokenizer, --steps, --epochs and --checkpoint-dir go with --data")
        elif options.keys() == lengths.keys():
            raise RecipeError("give the length in steps or in epochs, not both")
        elif options and (self.training or self.task):
            set_length = set_steps if "steps" in options else set_epochs
            set_length(config, *options.values())
            config.update(overrides)
        if "scheduler.lr_warmup_iters" in typed and "scheduler.lr_warmup_fraction" not in typed:
            config.scheduler.lr_warmup_fraction = None
        return config


def _follow_precision(
    config: ConfigContainer, before: ConfigContainer, overrides: dict[str, Any]
) -> None:
    """A precision's name brings the switches of a benchmark, and this is a real run."""
    trained = config.copy()
    use_training_numerics(trained)
    config.mixed_precision = trained.mixed_precision
    config.update(overrides)
    keep = config.keys_of(overrides)
    drop_doubtful(config, before, keep=keep)
    settle(config, keep=keep, since=before)


def _is_real(config: ConfigContainer) -> bool:
    return config.dataset.is_users_own or config.dataset.is_for_fine_tuning
