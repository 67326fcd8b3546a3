"""Recipe names: their parts, and which part of an unknown one is wrong."""

import re
from collections.abc import Collection
from typing import NamedTuple

from perf_recipes.errors import nearest, one_of

FORM = "<model>_<task>_<N>gpu_<gpu>_<precision>[_<variant>]_config"
TASKS = ("pretrain", "sft", "lora")
"""The tasks that a config can have."""
_NAME = re.compile(r"([a-z0-9_]+?)_([a-z]+)_(\d{1,9})gpu_([a-z0-9]+)_([a-z0-9]+)(?:_([a-z0-9_]+))?")
_PART_LABELS = ("model", "task", "GPU count", "GPU", "precision", "variant")


class RecipeName(NamedTuple):
    """The parts of a recipe's name."""

    model: str
    task: str
    num_gpus: int
    gpu: str
    precision: str
    variant: str

    @property
    def is_dev_or_proxy(self) -> bool:
        """Whether it is a developer's variant or a shrunken model, which `list` hides."""
        variant = self.variant.split("_")
        return "dev" in variant or "proxy" in (*variant, *self.model.split("_"))

    @classmethod
    def parse(cls, name: str) -> "RecipeName | None":
        """Return the parts of a name without "_config", or None if it has another form."""
        if len(name) > 200 or not (match := _NAME.fullmatch(name)):
            return None
        model, task, num_gpus, gpu, precision, variant = match.groups("")
        return cls(model, task, int(num_gpus), gpu, precision, variant)


def short_name(name: str) -> str:
    return name.strip().lower().removesuffix("_config")


def naming_fault(function_name: str, precisions: Collection[str]) -> str | None:
    """Return why a recipe function cannot have this name, or None if it can."""
    parts = RecipeName.parse(function_name.removesuffix("_config"))
    if parts is None or not function_name.endswith("_config"):
        return f"is not named {FORM}"
    if parts.task not in TASKS:
        return f"names the task {parts.task!r}, not {one_of(TASKS)}"
    if parts.precision not in precisions:
        return f"names the precision {parts.precision!r}, not {one_of(precisions)}"
    return None


def explain_unknown(name: str, known: dict[str, RecipeName], families: Collection[str]) -> str:
    """Say which part of `name` is wrong, and what exists there."""
    models = sorted({parts.model for parts in known.values()})
    wanted = RecipeName.parse(name.replace("_peft_", "_lora_"))
    if wanted is None and (model := max(filter(name.startswith, models), key=len, default=None)):
        similar = [other for other in known if other.startswith(name)] or [
            other for other, parts in known.items() if parts.model == model
        ]
        return f"a name has the form {FORM}. Did you mean {one_of(sorted(similar))}?"
    if wanted is None or wanted.model not in models:
        model = wanted.model if wanted else name
        longer = [other for other in models if other.startswith(f"{model}_")]
        closest = one_of(longer) if longer else nearest(model, models, cutoff=0.6)
        return (
            f"unknown model {model!r}"
            + (f" (did you mean {closest}?)" if closest else "")
            + f". Installed families: {', '.join(sorted(families)) or 'none'}; "
            "others install as perf-recipes-<family>."
        )
    matching = list(known.values())
    for index, label in enumerate(_PART_LABELS):
        existing = sorted({parts[index] for parts in matching})
        if wanted[index] not in existing:
            prefix = "_".join(
                f"{part}gpu" if isinstance(part, int) else part for part in wanted[:index]
            )
            choices = one_of(choice or "none" for choice in existing)
            return f"{prefix} has no {label} {wanted[index]!r}; it has {choices}."
        matching = [parts for parts in matching if parts[index] == wanted[index]]
    return f"did you mean {nearest(name, known)}?"
