"""Making a run go on where the engine alone would start it again, or would refuse to."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_checkpoints, job_identity
else:
    import job_checkpoints
    import job_identity

# These say how to load another folder's checkpoint, and so are for a run's first start alone.
_OF_THE_FIRST_START = ("checkpoint.ckpt_step", "checkpoint.finetune", "checkpoint.load_optim")


def origin_of(settings: dict[str, Any]) -> list[Any]:
    """Return what a job loads at its first start, and how."""
    return [settings["checkpoint"]["load"], *map(settings["passthrough"].get, _OF_THE_FIRST_START)]


def follow_own_checkpoints(settings: dict[str, Any], locate: job_identity.Locate) -> None:
    """Make a job that began from another folder resume its own, once it has saved there."""
    checkpoint = settings["checkpoint"]
    folder = locate(checkpoint["save"]) if checkpoint["save"] else None
    if not (folder and job_checkpoints.is_tracked(folder)):
        return
    record = job_identity.read(folder)
    if record and record["origin"] == origin_of(settings):
        checkpoint["load"] = checkpoint["save"]
        for key in _OF_THE_FIRST_START:
            settings["passthrough"].pop(key, None)


def forget_lost_weights(settings: dict[str, Any]) -> None:
    """Only adapters need the first weights again, but the engine would insist that they exist."""
    checkpoint = settings["checkpoint"]
    weights, folder = checkpoint["pretrained_checkpoint"], checkpoint["load"]
    is_lost = weights and "://" not in weights and not Path(weights).exists()
    if is_lost and folder and not settings["peft"] and job_checkpoints.is_tracked(Path(folder)):
        checkpoint["pretrained_checkpoint"] = None


def change_rates_after_loading(callbacks: Any, config: Any, saved: dict[str, Any]) -> None:
    """Start with the checkpoint's rates, by which the engine finds its groups of parameters."""
    wanted = config.optimizer.lr, config.optimizer.min_lr
    loaded = saved.get("optimizer.lr"), saved.get("optimizer.min_lr")
    if None in loaded or loaded == wanted:
        return

    def change(context: Any) -> None:
        optimizer, scheduler = context.state.cfg.optimizer, context.scheduler
        optimizer.lr, optimizer.min_lr = scheduler.max_lr, scheduler.min_lr = wanted
        for group in context.optimizer.param_groups:
            for name, old, new in zip(("max_lr", "min_lr"), loaded, wanted, strict=True):
                if group.get(name) == old:  # A group can have a rate of its own.
                    group[name] = new
        scheduler.step(increment=0)

    config.optimizer.lr, config.optimizer.min_lr = loaded
    callbacks.register("on_train_start", change)
