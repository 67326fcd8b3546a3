"""What the Qwen vision recipes share."""

from perf_recipes import ConfigContainer, Dataset, Model, tuning

__all__ = [
    "UNMEASURED",
    "ConfigContainer",
    "expose_token_exchange",
    "pretrain",
    "qwen35_vl",
    "weigh_tokens_equally",
]

UNMEASURED = "The speed of this corrected recipe has not been measured."


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Training on mock conversations with one image each, padded to 4,096 tokens."""
    cfg = tuning.benchmark(model, num_gpus, gpu, precision)
    cfg.model.seq_length = 4096
    cfg.model.moe_router_fusion = model.has_experts
    cfg.model.offload_modules = []
    cfg.dataset = Dataset(
        kind="vision",
        hf_processor_path=model.hf_model_id,
        pad_to_max_length=True,
        num_workers=1,
        persistent_workers=False,
    )
    cfg.scheduler.lr_wsd_decay_iters = 300_000
    cfg.ddp.average_in_collective = True
    cfg.ddp.data_parallel_sharding_strategy = "optim_grads_params"
    tuning.overlap_data_parallel(cfg, False)
    return cfg


def qwen35_vl(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """Pretraining of every weight, with the fused input stage of gated delta net."""
    cfg = pretrain(model, num_gpus, gpu, precision)
    cfg.model.gdn_pre_gated_delta_rule_fusion = True
    cfg.model.recompute_modules = []
    return cfg


def weigh_tokens_equally(cfg: ConfigContainer) -> None:
    """Divide the loss by all tokens of a step. Gradients are then summed, not averaged."""
    cfg.model.calculate_per_token_loss = True
    cfg.ddp.average_in_collective = False


def expose_token_exchange(cfg: ConfigContainer) -> None:
    """Say outright that expert overlap is off: the engine refuses it on these pipelines."""
    cfg.comm_overlap.overlap_moe_expert_parallel_comm = cfg.comm_overlap.delay_wgrad_compute = False
