"""The model section: architecture, parallel layout, memory savers and kernels."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import attrs

from perf_recipes.config.hf import lift_dimensions
from perf_recipes.config.repeats import limit_expansion, limit_length
from perf_recipes.config.section import Section
from perf_recipes.config.values import Count, Layers, LayersOrZero, Range, Ratio
from perf_recipes.errors import InvalidValueError

RecomputeModule = Literal[
    "core_attn", "layernorm", "mlp", "moe", "moe_act", "shared_experts", "gdn", "gdn_norm_out"
]
OffloadModule = Literal[
    "attn_norm", "qkv_linear", "core_attn", "attn_proj", "mlp_norm", "expert_fc1", "moe_act",
    "fused_group_mlp",
]  # fmt: skip
GraphModule = Literal[
    "attn", "mlp", "moe", "moe_router", "moe_preprocess", "mamba", "full_iteration"
]
_T = TypeVar("_T")


def _known_letters(pattern: str) -> str:
    if not pattern or set(limit_length(pattern)) - set("M*-EG|/"):
        raise InvalidValueError(f"a pattern has only M, *, -, E, G and |, not {pattern[:40]!r}")
    return pattern


Pattern = Annotated[str, _known_letters]


@attrs.define(kw_only=True, eq=False, repr=False)
class Model(Section):
    """Names are Megatron Bridge's. A kernel switch left None is as Bridge has it."""

    KEY = "model"

    # How the engine builds the model.
    hf_model_id: str | None = None
    hf_config: dict[str, Any] = attrs.Factory(dict)
    """Hugging Face values. `${field}` stands for a field below, which owns that value."""
    forward_step: str = "megatron.bridge.training.gpt_step.forward_step"
    positions_per_layer: Literal[1, 2] = 1
    """2 where the engine counts a layer's mixer and its feed-forward part apart."""
    supports_virtual_stages: bool = True
    forces_sequence_parallel: bool = False
    """Whether the engine turns sequence parallelism on by itself when TP is above 1."""

    # Architecture. Layers count as the model card counts them.
    num_layers: Layers = 1
    hidden_size: Count = 1
    ffn_hidden_size: Count | None = None
    num_attention_heads: Count = 1
    num_query_groups: Count | None = None
    kv_channels: Count | None = None
    gated_linear_unit: bool | None = None
    qk_layernorm: bool | None = None
    attention_output_gate: bool | None = None
    share_embeddings_and_output_weights: bool | None = None
    vocab_size: Count | None = None
    """None means the tokenizer's."""
    should_pad_vocab: bool = False
    seq_length: Count = 4096
    hybrid_layer_pattern: Pattern | None = None
    """A letter a layer: M Mamba, * attention, - MLP, E experts, G delta net. | ends a chunk."""
    num_moe_experts: Count | None = None
    moe_router_topk: Count | None = None
    moe_ffn_hidden_size: Count | None = None
    moe_shared_expert_intermediate_size: Count | None = None
    moe_latent_size: Count | None = None
    mamba_num_heads: Count | None = None
    mamba_head_dim: Count = 64
    mamba_num_groups: Count = 8
    mamba_state_dim: Count = 128
    linear_attention_freq: Layers | None = None
    """Every Nth layer has full attention, and the others gated delta net."""
    linear_conv_kernel_dim: Count = 4
    linear_key_head_dim: Count = 128
    linear_value_head_dim: Count = 128
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32
    mtp_num_layers: LayersOrZero | None = None
    mtp_hybrid_override_pattern: Pattern | None = None
    mtp_use_repeated_layer: bool | None = None
    mtp_loss_scaling_factor: Ratio | None = None
    vision_num_layers: Layers | None = None
    vision_hidden_size: Count | None = None
    vision_ffn_hidden_size: Count | None = None
    vision_num_attention_heads: Count | None = None
    freeze_language_model: bool | None = None
    freeze_vision_model: bool | None = None
    init_method_std: Ratio | None = None

    # Parallel layout.
    tensor_model_parallel_size: Count = 1
    pipeline_model_parallel_size: Layers = 1
    virtual_pipeline_model_parallel_size: Annotated[int, Range(1, 256)] | None = None
    context_parallel_size: Count = 1
    expert_model_parallel_size: Count = 1
    expert_tensor_parallel_size: Count | None = None
    sequence_parallel: bool = False
    num_layers_in_first_pipeline_stage: Layers | None = None
    num_layers_in_last_pipeline_stage: Layers | None = None
    account_for_embedding_in_pipeline_split: bool = False
    account_for_loss_in_pipeline_split: bool = False
    pipeline_model_parallel_layout: Annotated[str, limit_expansion] | None = None
    """E embedding, t layer, m multi-token prediction, L loss; | ends a chunk."""
    batch_p2p_sync: bool = True

    # Memory.
    recompute_granularity: Literal["full", "selective"] | None = None
    recompute_method: Literal["uniform", "block"] | None = None
    recompute_num_layers: Layers | None = None
    recompute_modules: list[RecomputeModule] | None = None
    cpu_offloading: bool = False
    cpu_offloading_num_layers: LayersOrZero = 0
    fine_grained_activation_offloading: bool = False
    offload_modules: list[OffloadModule] | None = None
    delay_offload_until_cuda_graph: bool = False
    init_model_with_meta_device: bool = False
    disable_parameter_transpose_cache: bool = False

    # Expert routing.
    moe_token_dispatcher_type: Literal["alltoall", "allgather", "flex"] = "alltoall"
    moe_flex_dispatcher_backend: Literal["deepep", "hybridep", "ncclep"] | None = "deepep"
    moe_flex_dispatcher_num_sms: Count | None = None
    moe_hybridep_num_sms_preprocessing: Count | None = None
    moe_router_force_load_balancing: bool = False
    moe_router_fusion: bool = False
    moe_permute_fusion: bool | None = None
    moe_permute_fusion_into_hybridep: bool = False
    moe_shared_expert_overlap: bool | None = None
    moe_use_grouped_tensor: bool = False
    moe_mlp_glu_interleave_size: Count | None = None
    moe_expert_capacity_factor: Ratio | None = None
    moe_pad_expert_input_to_capacity: bool = False
    moe_expert_rank_capacity_factor: Ratio | None = None
    moe_pad_experts_for_cuda_graph_inference: bool = False
    moe_paged_stash: bool = False
    moe_paged_stash_buffer_size_factor_cuda: Ratio | None = None
    moe_paged_stash_buffer_size_factor_cpu: Ratio | None = None
    high_priority_a2a_comm_stream: bool = False
    overlap_dispatch_backward_with_experts_wgrad: bool = False

    # CUDA graphs.
    cuda_graph_impl: Literal["none", "transformer_engine", "local", "full_iteration"] = "none"
    cuda_graph_modules: list[GraphModule] = attrs.Factory(list)
    vision_cuda_graph_impl: Literal["none", "transformer_engine"] | None = None
    vision_cuda_graph_scope: list[Literal["attn", "mlp"]] | None = None
    max_vision_cuda_graph_seq_length: Count | None = None

    # Kernels and loss.
    transformer_impl: Literal["transformer_engine", "local"] = "transformer_engine"
    attention_backend: Literal["auto", "flash", "fused", "unfused", "local"] | None = None
    apply_rope_fusion: bool | None = None
    bias_activation_fusion: bool | None = None
    gradient_accumulation_fusion: bool | None = None
    gdn_pre_gated_delta_rule_fusion: bool = False
    use_fused_weighted_squared_relu: bool = False
    use_transformer_engine_op_fuser: bool = False
    cross_entropy_loss_fusion: bool | None = None
    cross_entropy_fusion_impl: Literal["native", "te"] = "native"
    calculate_per_token_loss: bool = False

    @classmethod
    def from_hf(cls, hf_config: Mapping[str, Any], **settings: Any) -> "Model":
        """A model from Hugging Face values. `settings` add what those do not say."""
        fields = lift_dimensions(hf_config) | settings
        if "num_layers" not in fields:
            raise InvalidValueError("the Hugging Face config lacks num_hidden_layers")
        model = cls()
        for name, value in fields.items():
            setattr(model, name, value)
        return model

    @property
    def head_size(self) -> int:
        return self.kv_channels or max(1, self.hidden_size // self.num_attention_heads)

    @property
    def mamba_heads(self) -> int:
        return self.mamba_num_heads or max(1, 2 * self.hidden_size // self.mamba_head_dim)

    @property
    def mamba_projection_width(self) -> int:
        """The outputs of Mamba's input projection: the gate, x, B, C and each head's step."""
        inner = self.mamba_heads * self.mamba_head_dim
        return 2 * inner + 2 * self.mamba_num_groups * self.mamba_state_dim + self.mamba_heads

    def vision_value(self, name: str, default: _T) -> _T:
        """A Hugging Face value of the vision tower that has no field here."""
        vision = self.hf_config.get("vision_config")
        value = vision.get(name) if isinstance(vision, dict) else None
        return value if value and isinstance(value, type(default)) else default

    @property
    def vision_deepstack_outputs(self) -> int:
        """How many of the vision tower's inner layers also feed the language model."""
        return len(self.vision_value("deepstack_visual_indexes", list[int]()))

    @property
    def has_experts(self) -> bool:
        return bool(self.num_moe_experts) and "E" in (self.hybrid_layer_pattern or "E")

    @property
    def has_mamba(self) -> bool:
        return "M" in (self.hybrid_layer_pattern or "")

    @property
    def has_gated_delta_net(self) -> bool:
        return self.linear_attention_freq is not None or "G" in (self.hybrid_layer_pattern or "")

    @property
    def has_vision(self) -> bool:
        return self.vision_num_layers is not None

    @property
    def is_hybrid(self) -> bool:
        """Whether the engine builds it from a pattern of layer types."""
        return self.hybrid_layer_pattern is not None or self.positions_per_layer == 2

    @property
    def dispatcher(self) -> str | None:
        """What moves tokens between experts: the flex backend where there is one."""
        if not self.has_experts:
            return None
        is_flex = self.moe_token_dispatcher_type == "flex"
        return self.moe_flex_dispatcher_backend if is_flex else self.moe_token_dispatcher_type

    @property
    def graphs_whole_iteration(self) -> bool:
        """Whether one CUDA graph holds the whole step, in either of Bridge's spellings."""
        impl, modules = self.cuda_graph_impl, self.cuda_graph_modules
        return impl == "full_iteration" or (impl == "local" and "full_iteration" in modules)

    @property
    def graphs_by_layer(self) -> bool:
        return self.cuda_graph_impl != "none" and not self.graphs_whole_iteration

    @property
    def graphed_modules(self) -> list[GraphModule]:
        """The parts of a layer that have CUDA graphs of their own. Empty can mean all of it."""
        return self.cuda_graph_modules if self.graphs_by_layer else []

    @property
    def recomputed_modules(self) -> list[RecomputeModule]:
        """What selective recompute covers, after the engine's default."""
        if self.recompute_granularity != "selective":
            return []
        return ["core_attn"] if self.recompute_modules is None else self.recompute_modules

    @property
    def offloaded_modules(self) -> list[OffloadModule]:
        return (self.offload_modules or []) if self.fine_grained_activation_offloading else []
