"""Rules on the task: the data, the run's length and the adapters must fit together."""

import os

from perf_recipes import ConfigContainer, one_of
from perf_recipes_preflight.layers.kinds import (
    kinds_of,
    lora_targets_of,
    matmuls_of,
    unjudged_kinds,
)
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.switches.experts import overlaps_shared_expert

_ROW_SUFFIXES = (".jsonl", ".json", ".ndjson", ".gz", ".parquet")
CORPUS_SUFFIXES = (".bin", ".idx")
_SUGGESTED_STEPS = 1000


def names_rows(path: str) -> bool:
    """Return whether a data path names a file or folder of rows, and not a tokenized corpus."""
    is_folder = path.endswith("/") or os.path.isdir(path)
    return path.lower().endswith(_ROW_SUFFIXES) or (is_folder and not os.path.exists(f"{path}.idx"))


@error
def task_mixture(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The data must suit the task: a corpus or text for pretraining, examples for fine-tuning."""
    dataset = cfg.dataset
    if not dataset.is_users_own:
        return None
    if (root := dataset.dataset_root) and root.endswith(CORPUS_SUFFIXES):
        message = f"fine-tuning reads rows of examples, and {root} is a pretraining corpus."
        return Finding(message, advice="give --task pretrain, or other data")
    if dataset.kind == "vision" and root and not dataset.is_for_fine_tuning:
        message = "dataset.dataset_root is for fine-tuning, and this is pretraining."
        return Finding(message, {"dataset.loss_mode": "assistant"}, advice="or give --task sft")
    if dataset.kind != "pretrain" or dataset.text_column or not (paths := dataset.data_path):
        return None
    rows = [path for path in paths if names_rows(path)]
    # Adapters are nearly always trained on rows, so a corpus must show its index file.
    if cfg.peft and not os.path.exists(f"{paths[-1]}.idx"):
        rows.append(paths[-1])
    if not rows:
        return None
    if cfg.peft:
        advice = (
            "to fine-tune on examples, give --task lora or --task sft. To train adapters on a "
            "corpus, run this where its .idx file can be seen"
        )
    else:
        advice = (
            "to fine-tune on examples, give --task sft or --task lora. To pretrain on rows of "
            "text, give --task pretrain, or set dataset.text_column=text"
        )
    message = (
        f"this config pretrains, so the engine would read {rows[0]} as a .bin and .idx corpus."
    )
    return Finding(message, advice=advice)


@error
def run_length(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A run's length is given in steps or in epochs. Only fine-tuning data has epochs."""
    steps, epochs, dataset = cfg.train.train_iters, cfg.train.num_epochs, cfg.dataset
    if not (epochs or steps):
        return Finding("the run has no length.", {"train.train_iters": _SUGGESTED_STEPS})
    if not epochs:
        return None
    in_steps = {"train.num_epochs": None, "train.train_iters": steps or _SUGGESTED_STEPS}
    if not (dataset.kind == "sft" or dataset.dataset_root):
        return Finding("only fine-tuning data has epochs.", in_steps, advice="or give --task sft")
    if steps:
        message = f"the run is both {steps:,} steps and {epochs:g} epochs long."
        return Finding(message, in_steps, {"train.train_iters": None})
    if dataset.kind == "sft" and dataset.dataloader_type not in (None, "batch"):
        return Finding("epochs need the batch loader.", {"dataset.dataloader_type": None})
    return None


@error
def warm_up(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The warm-up is given in steps or as a fraction of the run, not both."""
    if cfg.scheduler.lr_warmup_fraction is None or not cfg.scheduler.lr_warmup_iters:
        return None
    return Finding(
        "the warm-up is given both in steps and as a share of the run.",
        {"scheduler.lr_warmup_fraction": None},
        {"scheduler.lr_warmup_iters": 0},
    )


@error
def lora_targets(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """At least one of LoRA's target modules must exist in the model."""
    if cfg.peft is None or len(_unmatched_targets(cfg)) < len(cfg.peft.target_modules):
        return None
    usual = lora_targets_of(cfg.model) or ["linear_qkv"]
    named = f"no {one_of(cfg.peft.target_modules)}" if cfg.peft.target_modules else "no target"
    return Finding(f"the model has {named} for LoRA to adapt.", {"peft.target_modules": usual})


@error
def lora_split_experts(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """LoRA cannot adapt experts under ETP, or an overlapped shared expert under TP."""
    if cfg.peft is None or not cfg.model.has_experts:
        return None
    if not any("linear_fc" in name or "*" in name for name in cfg.peft.target_modules):
        return None
    if layout.expert_tp > 1:
        message = f"the engine updates the experts' adapters wrongly under ETP={layout.expert_tp}."
        return Finding(message, {"model.expert_tensor_parallel_size": 1})
    if layout.tp == 1 or not overlaps_shared_expert(cfg):
        return None
    return Finding(
        f"under TP={layout.tp}, the engine updates an overlapped shared expert's adapters wrongly.",
        {"model.moe_shared_expert_overlap": False},
    )


@warning
def lora_target_unused(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """One of LoRA's targets names nothing in this model."""
    if cfg.peft is None:
        return None
    unmatched = _unmatched_targets(cfg)
    used = [name for name in cfg.peft.target_modules if name not in unmatched]
    if not (unmatched and used):
        return None
    return Finding(
        f"the model has no {one_of(unmatched)} for LoRA to adapt.",
        {"peft.target_modules": list(dict.fromkeys([*used, *lora_targets_of(cfg.model)]))},
        {"peft.target_modules": used},
    )


def _unmatched_targets(cfg: ConfigContainer) -> list[str]:
    """Return LoRA's targets that name no module. Targets with a wildcard are not checked."""
    model = cfg.model
    if cfg.peft is None or unjudged_kinds(model):
        return []
    names = {matmul.name for kind in kinds_of(model) for matmul in matmuls_of(model, kind.name)}
    names |= {"output_layer", "eh_proj"}
    return [name for name in cfg.peft.target_modules if name not in names and "*" not in name]


@error
def nothing_trained(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The `freeze_*` settings apply only to a model with a vision tower."""
    model = cfg.model
    if model.has_vision or not (model.freeze_language_model or model.freeze_vision_model):
        return None
    return Finding(
        "a part is frozen, but the engine freezes only parts of a vision model.",
        {"model.freeze_language_model": None, "model.freeze_vision_model": None},
        advice="to train less than all of this one, give --task lora",
    )


@error
def wandb_project(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Logging to Weights & Biases needs `logger.wandb_project`."""
    logger = cfg.logger
    if logger.wandb_project or not (logger.wandb_entity or logger.wandb_exp_name):
        return None
    return Finding(
        "a Weights & Biases run is named, but it has no project, so nothing is logged.",
        {"logger.wandb_entity": None, "logger.wandb_exp_name": None},
        advice="or set logger.wandb_project",
    )
