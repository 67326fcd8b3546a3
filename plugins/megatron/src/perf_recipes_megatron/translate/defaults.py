"""The values that the engine uses for the settings that a config leaves null."""

from typing import Any

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_megatron.in_job.handoff_fields import HandoffError
from perf_recipes_megatron.in_job.handoff_model import hf_values
from perf_recipes_megatron.translate.built_model import built_settings, is_plain
from perf_recipes_megatron.translate.engine import engine_of
from perf_recipes_preflight import RELEASES, architecture_of, text_values

# No architecture changes the engine's default for these.
_SAME_FOR_EVERY_MODEL = (
    "model.moe_hybridep_num_sms_preprocessing",
    "model.moe_paged_stash_buffer_size_factor_cuda",
    "model.moe_paged_stash_buffer_size_factor_cpu",
    "model.offload_modules",
    "optimizer.optimizer",
    "optimizer.muon_nesterov",
    "optimizer.muon_tp_mode",
    "optimizer.optimizer_cpu_offload",
    "optimizer.optimizer_offload_fraction",
    "dataset.mmap_bin_files",
    "dist.enable_megatron_core_experimental",
)
# Only multi-token prediction reads these.
_OF_PREDICTION = ("model.mtp_use_repeated_layer", "model.mtp_loss_scaling_factor")
_OFF_UNLESS_SET = (
    "mixed_precision.fp8_output_proj",
    "comm_overlap.overlap_param_gather_with_optimizer_step",
    "comm_overlap.overlap_moe_expert_parallel_comm",
    "comm_overlap.delay_wgrad_compute",
    "comm_overlap.defer_embedding_wgrad_compute",
)


def engine_defaults(config: ConfigContainer) -> dict[str, Any]:
    """Return the defaults that are known for certain, by dotted key."""
    if config.cluster.engine not in RELEASES:
        return {}
    model, of_release = config.model, engine_of(config.cluster.engine).defaults
    defaults = {key: of_release.get(key) for key in _SAME_FOR_EVERY_MODEL}
    defaults |= dict.fromkeys(_OFF_UNLESS_SET, False)
    defaults["model.recompute_modules"] = ["core_attn"]
    if not model.mtp_num_layers:
        defaults |= {key: of_release.get(key) for key in _OF_PREDICTION}
    defaults |= {f"model.{name}": value for name, value in _of_the_architecture(config).items()}
    settings = config.settings()
    return {
        key: value
        for key, value in defaults.items()
        if value is not None and key in settings and settings[key] is None
    }


def _of_the_architecture(config: ConfigContainer) -> dict[str, Any]:
    """Return the model's defaults that depend on how the engine builds it, by field name."""
    model, hf_config = config.model, text_values(config.model)
    if not (is_plain(model) or architecture_of(config)):
        return {}
    defaults: dict[str, Any] = {"init_method_std": 0.02}
    if not model.is_hybrid:
        defaults["attention_backend"] = "auto"
    if "head_dim" not in hf_config and not model.has_experts:
        defaults["kv_channels"] = model.head_size
    if "scoring_func" not in hf_config:
        defaults["moe_router_score_function"] = "softmax"
    if hf_config.get("norm_topk_prob") or not model.has_experts:
        defaults["moe_router_pre_softmax"] = False
    if not model.moe_shared_expert_intermediate_size:
        defaults["moe_shared_expert_overlap"] = False
    defaults |= built_settings(config)
    if not model.has_experts:
        defaults.pop("moe_permute_fusion", None)  # Dense architectures differ in it, to no effect.
    if is_plain(model):
        return defaults
    try:
        of_the_family = registry.from_hf(hf_values(model.to_dict())).model.to_dict()
    except (RecipeError, HandoffError):
        return {}
    # A family sets a field where its architecture may depart from the usual value.
    return {name: value for name, value in defaults.items() if of_the_family.get(name) is None}
