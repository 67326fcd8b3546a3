"""The releases of Megatron Bridge, and what differs between them.

The rules and the estimates read these records, and `launch` writes what follows from them into
each job. A fact about one speed switch or one architecture is in that record, by release name.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_preflight.problems import Remedy

Condition = Mapping[str, tuple[Any, ...] | None]
"""Holds when each setting has one of its values, or is on where those are None.

A key is a config's dotted attribute, or a pass-through with its `+`.
"""
_IGNORED = (
    "train.rampup_batch_size", "model.fp8_interval", "model.mtp_enabled",
    "model.nccl_all_reduce_for_prefill", "model.use_inference_optimized_layers",
    "model.pretrained_model_name", "model.tp_comm_split_ag", "model.tp_comm_split_rs",
    "model.tp_comm_atomic_ag", "model.tp_comm_atomic_rs", "ddp.use_custom_fsdp",
    "tokenizer.vocab_extra_ids", "checkpoint.dist_ckpt_save_pre_mcore_014",
)  # fmt: skip


@attrs.frozen(kw_only=True)
class Gap:
    """Something that a release lacks: a field, a choice, a preset or an architecture."""

    what: str
    when: Condition
    instead: Remedy | None = None
    """The nearest settings that the release has. None removes `when`'s values from their list."""

    def remedy(self, config: ConfigContainer) -> Remedy:
        if self.instead is not None:
            return self.instead
        shortened = {}
        for key, lacking in self.when.items():
            if isinstance(items := attrgetter(key)(config), list):
                shortened[key] = [item for item in items if item not in (lacking or ())]
        return shortened


@attrs.frozen(kw_only=True)
class Spelling:
    """Engine settings that a release needs in order to do what a config means."""

    when: Condition
    settings: Mapping[str, Any]


@attrs.frozen(kw_only=True)
class Release:
    """One release of Megatron Bridge. The defaults are true of the newest."""

    name: str
    bridge_versions: tuple[str, ...]
    """The versions that are tested."""
    core: str
    """The version of Megatron Core that comes with it."""
    image: str
    """The tag of the NeMo image that has it."""
    image_is_inferred: bool = False
    extra_gpu_bytes: float = 3.5 * 2**30
    """GPU memory outside PyTorch, beyond that of the 26.08 image. NVIDIA reports 3 to 4 GiB."""
    counts_two_positions: bool = True
    """Whether it builds a model with `positions_per_layer` of 2 as a hybrid, part by part."""
    predicts_beside_empty_chunks: bool = True
    """Whether multi-token prediction works with an empty pipeline chunk and mixed layer kinds."""
    loops_over_packs: bool = False
    """Whether all-to-all CP and unfused RoPE go through a pack's samples in Python."""
    needs_padded_scheduled_packs: bool = True
    """Whether it refuses its scheduler of packs with a HybridEP that does not pad."""
    tokenizers: tuple[str, ...] = (
        "NullTokenizer", "HuggingFaceTokenizer", "SentencePieceTokenizer", "TikTokenizer",
        "GPTSentencePieceTokenizer", "GPT2BPETokenizer", "Llama2Tokenizer",
    )  # fmt: skip
    ignores: tuple[str, ...] = _IGNORED
    """Settings that it accepts, and then does nothing with."""
    gaps: tuple[Gap, ...] = ()
    megatron_lm_gaps: tuple[Gap, ...] = ()
    """What Bridge runs, and the Megatron-LM of the same Core refuses."""
    spellings: tuple[Spelling, ...] = ()

    def __str__(self) -> str:
        return f"Megatron Bridge {' or '.join(self.bridge_versions)} and Megatron Core {self.core}"

    def gaps_in(self, config: ConfigContainer) -> list[Gap]:
        return [gap for gap in self.gaps if _holds(gap.when, config)]

    def for_megatron_lm(self, config: ConfigContainer) -> ConfigContainer:
        """Return the nearest config that this release's Megatron-LM runs."""
        nearest = config.copy()
        for gap in self.megatron_lm_gaps:
            if _holds(gap.when, config):
                nearest.update(gap.remedy(config))
        return nearest

    def added_settings(self, config: ConfigContainer) -> dict[str, Any]:
        """Return the further engine settings that this release needs for a config."""
        needed = [spelling for spelling in self.spellings if _holds(spelling.when, config)]
        return {key: value for spelling in needed for key, value in spelling.settings.items()}


def _holds(condition: Condition, config: ConfigContainer) -> bool:
    return all(_has_value(config, key, wanted) for key, wanted in condition.items())


def _value_of(config: ConfigContainer, key: str) -> Any:
    if key.startswith("+"):
        return config.passthrough.get(key.removeprefix("+"))
    if key.startswith("env_vars."):
        return config.env_vars.get(key.removeprefix("env_vars."))
    return attrgetter(key)(config)


def _has_value(config: ConfigContainer, key: str, wanted: tuple[Any, ...] | None) -> bool:
    is_passthrough = key.startswith("+")
    value = _value_of(config, key)
    if wanted is not None:
        items = value if isinstance(value, list) else [value]
        return any(item in wanted for item in items)
    if is_passthrough:  # One that is False still reaches the engine.
        return value is not None
    return bool(value) and value != "none"


def _switch(what: str, key: str, off: Any) -> Gap:
    return Gap(what=what, when={key: None}, instead={key: off})


# The pass-throughs of the shipped recipes that a run can do without.
_PASSED_ONLY_TO_0_8 = (
    "dataset.return_padding_mask", "dist.gtp_remat_nccl_ub", "dist.gtp_remat_nccl_ub_collectives",
    "model.cuda_graph_pair_hybrid_layers", "model.gdn_kernel_backend", "model.mamba_kernel_backend",
    "model.gtp_remat_opt_in_modules", "model.moe_combine_bwd_dtype", "model.moe_dispatch_fwd_dtype",
    "model.moe_megakernel_backend_config", "model.moe_router_aux_loss_fusion",
    "dataset.prefetch_factor",
)  # fmt: skip
NEWEST = Release(
    name="0.8", bridge_versions=("0.8.0",), core="0.21.0", image="26.12", image_is_inferred=True
)
_BRIDGE_0_6 = Release(
    name="0.6",
    bridge_versions=("0.6.0", "0.6.2"),
    core="0.19",
    image="26.08",
    extra_gpu_bytes=0.0,
    counts_two_positions=False,
    predicts_beside_empty_chunks=False,
    loops_over_packs=True,
    needs_padded_scheduled_packs=False,
    ignores=(
        *_IGNORED,
        "model.moe_token_dropping",
        "scheduler.no_weight_decay_cond_type",
        "dataset.sequence_parallel_size",
        "checkpoint.save_retain_interval",
    ),
    gaps=(
        _switch("grouped expert tensors", "model.moe_use_grouped_tensor", False),
        _switch(
            "gated delta net's fused input stage", "model.gdn_pre_gated_delta_rule_fusion", False
        ),
        _switch("CUDA graphs in the vision tower", "model.vision_cuda_graph_impl", None),
        _switch("a scope for vision graphs", "model.vision_cuda_graph_scope", None),
        _switch("a length for vision graphs", "model.max_vision_cuda_graph_seq_length", None),
        *(_switch("a kernel switch", f"+{key}", None) for key in _PASSED_ONLY_TO_0_8),
        Gap(
            what="the experts' megakernel",
            when={"model.moe_megakernel_backend": None},
            instead=dict.fromkeys(
                ("model.moe_megakernel_backend", "+model.moe_single_grouped_weight")
            ),
        ),
        Gap(
            what="fused RoPE in a vision model",
            when={"model.apply_rope_fusion": None, "model.vision_num_layers": None},
            instead={"model.apply_rope_fusion": False},
        ),
        Gap(
            what="the op fuser for gated experts without their CuTe kernel",
            when={
                "model.use_transformer_engine_op_fuser": None,
                "model.num_moe_experts": None,
                "model.hybrid_layer_pattern": (None,),
                "env_vars.NVTE_CUTEDSL_FUSED_GROUPED_MLP": (None, 0),
            },
            instead={"env_vars.NVTE_CUTEDSL_FUSED_GROUPED_MLP": 1},
        ),
        Gap(what="FSDP version 2", when={"+ddp.megatron_fsdp_version": (2,)}, instead={}),
        Gap(
            what="a sharding strategy of the experts' own",
            when={"+ddp.expert_data_parallel_sharding_strategy": None},
            instead={},
        ),
        Gap(
            what="recompute of the whole gated delta net",
            when={
                "model.recompute_modules": ("gdn",),
                "model.recompute_granularity": ("selective",),
            },
        ),
        Gap(
            what="a way to ignore moe_act in a model without experts",
            when={
                "model.recompute_modules": ("moe_act",),
                "model.recompute_granularity": ("selective",),
                "model.num_moe_experts": (None,),
                "model.hybrid_layer_pattern": (None,),
            },
        ),
        Gap(
            what="local CUDA graphs of modules",
            when={"model.cuda_graph_impl": ("local",), "model.graphed_modules": None},
            instead={"model.cuda_graph_impl": "transformer_engine"},
        ),
        Gap(
            what="virtual stages in a model with a hybrid pattern",
            when={
                "model.virtual_pipeline_model_parallel_size": None,
                "model.hybrid_layer_pattern": None,
            },
            instead={},  # The layout is the user's to change.
        ),
        Gap(
            what="NCCL EP without a capacity for each rank",
            when={
                "model.dispatcher": ("ncclep",),
                "model.moe_expert_rank_capacity_factor": (None,),
            },
            instead={"model.moe_flex_dispatcher_backend": "hybridep"},
        ),
    ),
    megatron_lm_gaps=(
        Gap(
            what="overlap of the weights' gathering alone",
            when={
                "comm_overlap.overlap_grad_reduce": (False,),
                "comm_overlap.overlap_param_gather": (True, None),
            },
            instead={"comm_overlap.overlap_param_gather": False},
        ),
        Gap(
            what="Transformer Engine's cross entropy",
            when={
                "model.cross_entropy_fusion_impl": ("te",),
                "model.cross_entropy_loss_fusion": (True, None),
            },
            instead={"model.cross_entropy_fusion_impl": "native"},
        ),
    ),
    spellings=(
        # Later releases take fixed shapes to follow from the capacity.
        Spelling(
            when={"model.dispatcher": ("ncclep",), "model.moe_expert_rank_capacity_factor": None},
            settings={"model.moe_ncclep_static_shape": True},
        ),
    ),
)
RELEASES = {release.name: release for release in (_BRIDGE_0_6, NEWEST)}

NEMO_IMAGES = {"26.02": "0.3", "26.04": "0.4", "26.06": "0.5", "26.10": "0.7"} | {
    release.image: release.name for release in RELEASES.values()
}
"""The release in each image, also for those that have no record."""


def release_of(config: ConfigContainer) -> Release:
    """Return the record of a config's release, or the newest if that release has none."""
    return RELEASES.get(config.cluster.engine, NEWEST)


def is_built_as_hybrid(config: ConfigContainer) -> bool:
    """Return whether the config's release builds the model from a pattern of layer types."""
    model = config.model
    return model.hybrid_layer_pattern is not None or (
        model.is_hybrid and release_of(config).counts_two_positions
    )
