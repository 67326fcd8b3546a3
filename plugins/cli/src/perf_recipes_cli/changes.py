"""Finding the settings that a command changed, and telling the user in one line."""

from collections.abc import Mapping
from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer
from perf_recipes_cli.output import EXPLAINS, counted, say
from perf_recipes_preflight import spell

Differences = Mapping[str, tuple[Any, Any]]
"""The old and the new value of each setting, by dotted key."""

_MOST_SPELT_OUT = 3
BATCH = "train.global_batch_size"

# A summary gives the new value of these settings.
_HEADLINES = {
    "cluster.gpu": "GPU {}",
    "cluster.engine": "engine {}",
    "cluster.fabric": "fabric {}",
    "cluster.gpus_per_node": "{} GPUs a node",
    "model.num_layers": "{} layers",
    "model.seq_length": "sequence length {}",
    BATCH: "global batch {}",
    "train.train_iters": "{} steps",
    "train.num_epochs": "epochs {:g}",
    "optimizer.optimizer": "optimizer {}",
    "optimizer.lr": "learning rate {}",
    "peft.dim": "LoRA rank {}",
    "dataset.dataset_name": "data set {}",
    "tokenizer.tokenizer_model": "tokenizer {}",
    "+model.moe_router_bias_update_rate": "router bias rate {}",
    "+model.moe_aux_loss_coeff": "balancing loss {}",
    "checkpoint.save": "saving to {}",
    "checkpoint.most_recent_k": "keeping the last {} checkpoints",
}
# A summary names the other parts of training that changed. The first matching prefix counts.
_TOPICS = {
    "optimizer.": "optimizer",
    "scheduler.": "schedule",
    "mixed_precision.": "numerics",
    "model.calculate_per_token_loss": "loss",
    "model.mtp_": "multi-token prediction",
    "model.freeze_": "frozen parts",
    "model.moe_router_force_load_balancing": "routing",
    "model.moe_expert_capacity_factor": "routing",
    "model.moe_expert_rank_capacity_factor": "routing",
    "model.vocab_size": "vocabulary",
    "model.hf_config": "architecture",
    "peft.": "adapters",
    "dataset.enable_offline_packing": "packing",
    "dataset.": "data",
    "tokenizer.": "tokenizer",
    "rng.seed": "seed",
}


@attrs.frozen
class Change:
    key: str
    old: Any
    new: Any
    source: str
    """Where the new value came from, such as "file", "command line" or "derived"."""

    def __str__(self) -> str:
        return f"{old_to_new(self.key, self.old, self.new)} ({self.source})"


def old_to_new(key: str, old: Any, new: Any) -> str:
    return f"{key}: {_visible(old)} -> {_visible(new)}"


def _visible(value: Any) -> str:
    is_blank = isinstance(value, str) and not value.strip()
    return repr(value) if is_blank else spell(value)


def differences(before: ConfigContainer, after: ConfigContainer) -> dict[str, tuple[Any, Any]]:
    """Return `{key: (old, new)}` for each setting that differs between two configs.

    Unlike `ConfigContainer.diff`, it compares the jobs' whole environments, including the
    variables that follow from the layout. Those come last, as `env_vars.NAME`.
    """
    changed = {
        key: values for key, values in before.diff(after).items() if not key.startswith("env_vars.")
    }
    old, new = before.environment(), after.environment()
    for name in old | new:
        if old.get(name) != new.get(name):
            changed[f"env_vars.{name}"] = (old.get(name), new.get(name))
    return changed


def wants_explanation() -> bool:
    """Return whether the running command was given `--explain`."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(EXPLAINS))


def say_changes(changed: Differences, source: str) -> None:
    """Tell the user of changes that your command made: in one line, or all under `--explain`.

    `changed` is as `differences` returns it. `source` is one word for the cause, such as
    "rehearsal".
    """
    if wants_explanation():
        for key, (old, new) in changed.items():
            say(f"changed {Change(key, old, new, source)}")
    elif changed:
        say(one_line(changed, source))


def one_line(changed: Differences, source: str, *, batch_may_fall: bool = False) -> str:
    """Spell out a few changes. Of many, name those that alter the training or the cluster."""
    if len(changed) <= _MOST_SPELT_OUT:
        spelt_out = "; ".join(old_to_new(key, *values) for key, values in changed.items())
        return f"changed {spelt_out} ({source})"
    line = f"changed {counted(len(changed), 'setting')} ({source}; --explain lists them)"
    headlines = _HEADLINES | ({BATCH: "global batch up to {}"} if batch_may_fall else {})
    new_values = {key: new for key, (_, new) in changed.items() if new is not None}
    if "optimizer.optimizer" in changed:
        new_values.setdefault("optimizer.optimizer", "adam")  # What null means.
    stated = [key for key in headlines if key in new_values]
    phrases = [headlines[key].format(new_values[key]) for key in stated]
    if topics := _topics([key for key in changed if key not in stated]):
        phrases.append(f"other settings of {', '.join(topics)}")
    return f"{line}, among them: {'; '.join(phrases)}" if phrases else line


def _topics(keys: list[str]) -> list[str]:
    touched = {
        next((topic for prefix, topic in _TOPICS.items() if key.startswith(prefix)), None)
        for key in keys
    }
    return [topic for topic in dict.fromkeys(_TOPICS.values()) if topic in touched]
