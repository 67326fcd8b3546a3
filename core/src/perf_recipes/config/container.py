"""ConfigContainer: everything that describes one training run."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from perf_recipes.config import training
from perf_recipes.config.bare import is_null
from perf_recipes.config.cluster import Cluster
from perf_recipes.config.data import Dataset, Tokenizer
from perf_recipes.config.declaring import fields_of
from perf_recipes.config.environment import EnvVars, derive_environment
from perf_recipes.config.model import Model
from perf_recipes.config.overrides import flatten
from perf_recipes.config.precision import MixedPrecision
from perf_recipes.config.section import Section
from perf_recipes.config.spellings import OWNERS
from perf_recipes.config.values import convert
from perf_recipes.errors import InvalidValueError, UnknownSettingError
from perf_recipes.plugins import Plugins

# These also set other fields, whose own changes must come later to win.
_SET_OTHERS = ("model.layer_kinds", "optimizer.weight_decay")


class ConfigContainer(Section):
    """A mutable config. Assignment checks names and types; `check` judges how they fit together."""

    KEY = ""

    cluster: Cluster = attrs.Factory(Cluster)
    model: Model = attrs.Factory(Model)
    train: training.Train = attrs.Factory(training.Train)
    mixed_precision: MixedPrecision = attrs.Factory(MixedPrecision)
    comm_overlap: training.CommOverlap = attrs.Factory(training.CommOverlap)
    ddp: training.Ddp = attrs.Factory(training.Ddp)
    optimizer: training.Optimizer = attrs.Factory(training.Optimizer)
    scheduler: training.Scheduler = attrs.Factory(training.Scheduler)
    peft: training.Lora | None = None
    dataset: Dataset = attrs.Factory(Dataset.mock)
    tokenizer: Tokenizer = attrs.Factory(Tokenizer)
    validation: training.Validation = attrs.Factory(training.Validation)
    checkpoint: training.Checkpoint = attrs.Factory(training.Checkpoint)
    logger: training.Logger = attrs.Factory(training.Logger)
    rng: training.Rng = attrs.Factory(training.Rng)
    rerun_state_machine: training.RerunStateMachine = attrs.Factory(training.RerunStateMachine)
    dist: training.Dist = attrs.Factory(training.Dist)
    env_vars: EnvVars = attrs.Factory(EnvVars)
    passthrough: dict[str, Any] = attrs.Factory(dict)
    """Bridge settings that have no field here, by dotted key."""
    origin: str | None = None
    """The recipe that this config started from. It is no setting, and `==` ignores it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.__setstate__(vars(self))

    @property
    def task(self) -> str:
        """One of `TASKS`."""
        if self.peft:
            return "lora"
        return "sft" if self.dataset.is_for_fine_tuning else "pretrain"

    @property
    def vocab_size(self) -> int:
        """The vocabulary that the engine will use, before padding."""
        on_model_card = self.model.hf_text_config.get("vocab_size")
        known = self.model.vocab_size or self.tokenizer.vocab_size
        return known or (on_model_card if isinstance(on_model_card, int) else 0)

    def update(self, changes: Mapping[str, Any]) -> None:
        """Apply dotted or nested changes: all of them, or none if one is wrong."""
        ordered = sorted(flatten(changes, self._is_field), key=_order_of_assignment)
        trial = self.copy()
        assigned: dict[str, tuple[str, Any]] = {}
        for key, owner, value in ordered:
            stored = trial._assign(owner, value)
            first_key, first_value = assigned.setdefault(owner, (key, stored))
            if first_value != stored:
                raise InvalidValueError(
                    f"{first_key} and {key} are one setting, given as {first_value} and {stored}"
                )
        for _, owner, value in ordered:
            self._assign(owner, value)

    def keys_of(self, changes: Mapping[str, Any]) -> set[str]:
        """Return the settings that changes name, as `settings` and `diff` spell them."""
        keys = set()
        for _, owner, _ in flatten(changes, self._is_field):
            # An entry in a field's mapping counts as that field. A pass-through has no field.
            section_and_field = owner.rstrip(".").split(".")[:2]
            keys.add(owner if owner.startswith("+") else ".".join(section_and_field))
        for key in keys.difference(_sections()):
            if not (key.startswith(("+", "env_vars")) or self._is_field(key)):
                raise self._unknown(key)
        return keys

    def environment(self) -> dict[str, str]:
        """Return the job's variables: those derived from layout and hardware, then `env_vars`."""
        pinned = {name: str(value) for name, value in self.env_vars.items()}
        variables = self.derived_environment() | pinned
        return {name: value for name, value in sorted(variables.items()) if value != "UNSET"}

    def derived_environment(self) -> dict[str, str]:
        """Return only the variables that follow from layout and hardware."""
        return derive_environment(
            self.cluster, self.model, self.comm_overlap, self.ddp, self.mixed_precision
        )

    def copy(self) -> "ConfigContainer":
        """Return an independent copy."""
        twin = super().copy()
        for name, value in vars(self).items():
            if isinstance(value, Section | EnvVars):
                twin._store(name, value.copy())
        return twin

    def to_dict(self) -> dict[str, Any]:
        """Return every setting as plain data, by section."""
        values = {name: getattr(self, name) for name in self._fields() if name != "origin"}
        return {
            name: value.to_dict() if isinstance(value, Section) else convert(name, Any, value)
            for name, value in values.items()
        }

    def settings(self) -> dict[str, Any]:
        """Return every setting by the dotted key that `update` takes."""
        return {
            f"+{name}" if section == "passthrough" else f"{section}.{name}": value
            for section, values in self.to_dict().items()
            for name, value in (values or {}).items()
        }

    def diff(self, other: "ConfigContainer") -> dict[str, tuple[Any, Any]]:
        """Return the settings that differ, as (ours, the other's). An absent one is None."""
        ours, theirs = self.settings(), other.settings()
        differences = {}
        for key in ours | theirs:
            # A pass-through of None sets the engine's value to None, which an absent one does not.
            only_one_passes_it = key.startswith("+") and (key in ours) != (key in theirs)
            if ours.get(key) != theirs.get(key) or only_one_passes_it:
                differences[key] = (ours.get(key), theirs.get(key))
        return differences

    def _converted(self, name: str, value: Any) -> Any:
        converted = super()._converted(name, value)
        if name == "mixed_precision" and isinstance(value, str):
            # A precision's name says nothing of how gradients accumulate.
            converted.grad_reduce_in_fp32 |= self.mixed_precision.grad_reduce_in_fp32
        return converted

    def _store(self, name: str, value: Any) -> None:
        if isinstance(value, Section):
            # A section knows its container, so two containers cannot share one.
            value = value if getattr(value, "_container", self) is self else value.copy()
            object.__setattr__(value, "_container", self)
        super()._store(name, value)

    def _move_to(self, plugins: Plugins) -> None:
        """Hand this config to another registry. The model stays with the one that has its kinds."""
        for section in (self, self.cluster, self.mixed_precision):
            section._belong_to(plugins)

    def _known_keys(self) -> list[str]:
        return [
            *sorted(_field_keys()),
            *self.model._known_keys(),
            *OWNERS,
            *_sections(),
            "env_vars",
        ]

    def _is_field(self, key: str) -> bool:
        section, _, name = key.partition(".")
        is_of_a_kind = section == "model" and name.isidentifier()
        return key in _field_keys() or (is_of_a_kind and self.model._annotation(name) is not None)

    def _assign(self, key: str, value: Any) -> Any:
        """Set one key, and return what was stored."""
        if key.startswith("+"):
            self.passthrough[key[1:]] = convert(key, Any, value)
            return self.passthrough[key[1:]]
        section, dot, name = key.partition(".")
        if section == "env_vars" and dot:
            return self._pin(name, value)
        if key == "peft.":
            self.peft = self.peft or training.Lora()
            return None
        if section not in _sections():
            raise self._unknown(key)
        if not dot:
            setattr(self, key, value)
            return getattr(self, key)
        name, *path = name.split(".")
        if not self._is_field(f"{section}.{name}"):
            raise self._unknown(key)
        if (target := getattr(self, section)) is None:
            raise UnknownSettingError(f"{key}: this config has no LoRA; add --task lora")
        if path:
            _set_entry(key, target, name, path, value)
            return value
        setattr(target, name, value)
        return getattr(target, name)

    def _pin(self, name: str, value: Any) -> Any:
        if value is None or (is_null(value) and value in ("~", "null", "None")):
            self.env_vars.pop(name, None)
            return None
        self.env_vars[name] = value
        return self.env_vars[name]


def _order_of_assignment(change: tuple[str, str, Any]) -> tuple[bool, bool]:
    """Whole sections go first, so that none of them undoes a change to one of its fields."""
    _, owner, _ = change
    is_one_field = "." in owner.rstrip(".")
    return is_one_field, owner not in _SET_OTHERS


@functools.cache
def _sections() -> dict[str, type]:
    declared: list[Any] = [field.annotation for field in fields_of(ConfigContainer).values()]
    return {kind.KEY: kind for kind in [*declared, training.Lora] if hasattr(kind, "KEY")}


@functools.cache
def _field_keys() -> frozenset[str]:
    return frozenset(
        f"{key}.{name}" for key, section in _sections().items() for name in fields_of(section)
    )


def _set_entry(key: str, section: Section, name: str, path: list[str], value: Any) -> None:
    """Set one entry of a field's nested mapping, without converting all the others again."""
    mapping = getattr(section, name)
    for part in path[:-1]:
        mapping = mapping.setdefault(part, {}) if isinstance(mapping, dict) else None
    if not isinstance(mapping, dict):
        raise UnknownSettingError(f"unknown setting {key}: there is no mapping to hold {path[-1]}")
    # The field's annotation describes the whole mapping, so wrap the entry in one to convert it.
    for part in reversed(path):
        value = {part: value}
    value = section._converted(name, value)
    for part in path:
        value = value[part]
    mapping[path[-1]] = value
    section._store(name, getattr(section, name))  # This forgets what was derived from it.
