"""Records of the settings that only DeepSeek V4's recipes pass to the engine."""

from collections.abc import Mapping
from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_deepseek.compressed_attention import NAME
from perf_recipes_deepseek.v4.models import FLASH
from perf_recipes_preflight import EVERY_TRAIT, Harm, Switch

_TRANSFORMER = "core/transformer/transformer_config.py"
_CLAMP = "model.activation_func_clamp_value"


def _limit(cfg: ConfigContainer) -> Any:
    return cfg.model.hf_config.get("swiglu_limit")


def _passed(name: str, *keys: str, restored: Mapping[str, Any] = {}, **known: Any) -> Switch:
    """A record of pass-throughs. It is on if a model with compressed attention has the first."""

    def is_on(cfg: ConfigContainer) -> bool:
        return cfg.passthrough.get(keys[0]) is not None and NAME in cfg.model.kinds

    off = {f"+{key}": None for key in keys}
    return Switch(
        name=name, is_on=is_on, off=lambda cfg: {**off, **restored}, keys=tuple(off), **known
    )


SWITCHES = [
    Switch(
        name="SwiGLU without its clamp",
        is_on=lambda cfg: cfg.passthrough.get(_CLAMP, 0) is None and _limit(cfg),
        off=lambda cfg: {f"+{_CLAMP}": _limit(cfg)},
        does="Leaves out the limit on the experts' activations.",
        right_with=(),
        harms=(Harm(("weights", "export"), "the published model has the clamp"),),
        evidence=f"{_TRANSFORMER}: activation_func_clamp_value",
        keys=(f"+{_CLAMP}",),
    ),
    _passed(
        "the reference run's RoPE",
        "model.rotary_scaling_factor",
        restored={"model.csa_compress_rotary_base": FLASH["compress_rope_theta"]},
        does="Sets RoPE as in Core's reference run, not as in the published model.",
        right_with=(),
        harms=(Harm(("weights", "export"), "the published model has another RoPE"),),
        evidence=f"{_TRANSFORMER}: rotary_scaling_factor",
    ),
    _passed(
        "mock packs of one sequence",
        "dataset.provider",
        "model.sequence_packing_scheduler",
        "model.max_seqlen_per_dp_cp_rank",
        "model.pad_packed_seq_alignment",
        "model.cuda_graph_thd_max_packed_sequences",
        does="Makes packs of one random sequence in memory, so that CP and graphs can be used.",
        right_with=(),
        needs_several_gpus=True,  # Their sizes are those of a CP rank.
        harms=(Harm(("data", "packs"), "they would take the place of the data"),),
        evidence="bridge/models/deepseek/deepseek_v4_data.py: FixedTHDMockDatasetConfig",
    ),
    _passed(
        "DeepSeek's iterations for Muon",
        "optimizer.muon_coefficient_type",
        "optimizer.muon_num_ns_steps",
        "optimizer.use_layer_wise_param_layout",
        does="Orthogonalizes Muon's updates in ten steps, in place of five.",
        right_with=EVERY_TRAIT,
        evidence="core/optimizer/optimizer_config.py: muon_coefficient_type",
    ),
]
