"""What the GLM recipes share."""

from perf_recipes import ConfigContainer, Model, tuning
from perf_recipes_deepseek import common as deepseek

__all__ = ["ConfigContainer", "long_sft", "pretrain"]


def pretrain(model: Model, num_gpus: int, gpu: str, precision: str) -> ConfigContainer:
    """As DeepSeek's, without the kernels and the recompute that a model lacks."""
    cfg = deepseek.pretrain(model, num_gpus, gpu, precision)
    # Bridge leaves these off for GLM-4.7-Flash.
    cfg.model.cross_entropy_loss_fusion = cfg.model.gradient_accumulation_fusion = True
    if "attention" in model.kinds:
        cfg.model.recompute_granularity = cfg.model.recompute_modules = None
    else:
        cfg.model.apply_rope_fusion = False
    return cfg


def long_sft(model: Model, num_gpus: int, gpu: str) -> ConfigContainer:
    """Fine-tuning of every weight on SQuAD, packed to 131,072 tokens and recomputed whole."""
    cfg = tuning.benchmark(model, num_gpus, gpu, "bf16")
    cfg.model.seq_length = 131072
    cfg.dataset = tuning.squad_dataset()
    cfg.model.calculate_per_token_loss = True
    cfg.model.cp_comm_type = "allgather"
    cfg.model.attention_backend = "auto"
    cfg.model.apply_rope_fusion = cfg.model.moe_shared_expert_overlap = False
    cfg.model.cross_entropy_fusion_impl = "native"
    cfg.model.recompute_granularity, cfg.model.recompute_method = "full", "uniform"
    cfg.model.recompute_num_layers = 1
    cfg.mixed_precision.grad_reduce_in_fp32 = True
    cfg.optimizer.lr, cfg.optimizer.min_lr = 5e-6, 0.0
    cfg.optimizer.adam_beta2 = 0.98
    cfg.rng.seed = 5678
    cfg.model.moe_flex_dispatcher_num_sms = 16
    cfg.model.bias_activation_fusion = cfg.model.gradient_accumulation_fusion = True
    cfg.model.cross_entropy_loss_fusion = True
    cfg.model.offload_modules = []
    tuning.overlap_data_parallel(cfg, False)
    cfg.comm_overlap.tp_comm_overlap = None
    cfg.tokenizer.vocab_size = 32000
    cfg.train.manual_gc_eval = 1
    cfg.validation.eval_interval = cfg.checkpoint.save_interval = 100
    cfg.update(
        {
            "+model.persist_layer_norm": True,
            "+dataset.offline_packing_specs.tokenizer_model_name": "glm5",
        }
    )
    return cfg
