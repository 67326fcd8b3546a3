"""The pass-throughs that the rules, adapting and budgets all read."""

from collections.abc import Collection

from perf_recipes import ConfigContainer

EVALUATION_BATCH = "validation.eval_global_batch_size"
RETAIN_INTERVAL = "checkpoint.save_retain_interval"


def own_evaluation_batch(config: ConfigContainer) -> int | None:
    """Return the sequences in a batch of an evaluation, unless they are those of a step."""
    batch = config.passthrough.get(EVALUATION_BATCH)
    return batch if type(batch) is int else None


def follow_batch(
    config: ConfigContainer, before: ConfigContainer, *, keep: Collection[str] = ()
) -> None:
    """Scale evaluation's own batch in place, as training's has changed since `before`."""
    evaluated = own_evaluation_batch(before)
    if evaluated is not None and f"+{EVALUATION_BATCH}" not in keep:
        scaled = evaluated * config.train.global_batch_size // before.train.global_batch_size
        config.passthrough[EVALUATION_BATCH] = max(1, scaled)


def retain_interval(config: ConfigContainer) -> int | None:
    """Return the steps between the checkpoints that are kept for good, if any are."""
    steps = config.passthrough.get(RETAIN_INTERVAL)
    return steps if type(steps) is int and steps > 0 else None
