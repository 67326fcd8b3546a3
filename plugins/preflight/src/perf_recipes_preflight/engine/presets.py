"""Megatron Bridge's presets for TP overlap. Each name states the run that it was tuned on."""

from perf_recipes import ConfigContainer

_FOR_BOTH_FORMATS = (
    "h100_h6144_tp2_mbs2_seqlen2048",
    "h100_h8192_tp4_mbs1_seqlen8192",
    "h100_h12288_tp4_mbs1_seqlen2048",
    "h100_h16384_tp8_cp2_mbs1_seqlen8192",
    "b200_h8192_tp2_mbs1_seqlen8192",
    "b200_h12288_tp4_mbs1_seqlen2048",
    "b200_h16384_tp4_cp2_mbs1_seqlen8192",
    "b200_h18432_tp8_mbs1_seqlen4096",
)
PRESETS = frozenset(
    (
        *(f"userbuffers_{kind}_{run}" for kind in ("bf16", "fp8") for run in _FOR_BOTH_FORMATS),
        "userbuffers_bf16_b200_h6144_tp2_mbs1_seqlen4096",
        "userbuffers_fp8_h100_h8192_tp2_mbs1_seqlen4096_lora",
        "userbuffers_fp8_h100_h16384_tp4_mbs1_seqlen2048_lora",
    )
)


def matching_preset(config: ConfigContainer) -> str | None:
    """Return the TP overlap preset for a config's precision, GPU, hidden size and TP, if any."""
    model = config.model
    kind = "fp8" if config.mixed_precision.fp8 else "bf16"
    gpu = "b200" if config.cluster.hardware.is_blackwell_or_later else "h100"
    prefix = f"userbuffers_{kind}_{gpu}_h{model.hidden_size}_tp{model.tensor_model_parallel_size}_"
    matches = [name for name in PRESETS if name.startswith(prefix)]
    return next((name for name in matches if name.endswith("_lora") == bool(config.peft)), None)
