"""The model section: architecture, parallel layout, memory savers and kernels."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import attrs

from perf_recipes.architectures import Architecture, vouched_architecture
from perf_recipes.config.extensible import ExtensibleSection
from perf_recipes.config.hf import fields_by_hf_key, fields_from_hf, text_values
from perf_recipes.config.repeats import limit_expansion, limit_length
from perf_recipes.config.values import Among, Count, Layers, LayersOrZero, Natural, Range, Ratio
from perf_recipes.errors import InvalidValueError, one_of
from perf_recipes.kinds.attention import Attention
from perf_recipes.kinds.claims import kind_claiming, known_kinds, letter_claim
from perf_recipes.kinds.delta_net import DeltaNet
from perf_recipes.kinds.experts import Experts
from perf_recipes.kinds.mamba import Mamba
from perf_recipes.kinds.mlp import Mlp
from perf_recipes.kinds.placing import Layer, place_kinds, places_of
from perf_recipes.kinds.record import LayerKind
from perf_recipes.kinds.vision import Vision
from perf_recipes.plugins import current_plugins

RecomputeModule = Annotated[
    str, Among(lambda: [name for kind in known_kinds().values() for name in kind.recompute_modules])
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
    letters = [*(kind.letter for kind in known_kinds().values() if kind.letter), "|", "/"]
    if not pattern or set(limit_length(pattern)).difference(letters):
        raise InvalidValueError(f"a pattern has only {one_of(letters)}, not {pattern[:40]!r}")
    return pattern


Pattern = Annotated[str, _known_letters]


class Model(Vision, DeltaNet, Mamba, Experts, Mlp, Attention, ExtensibleSection):
    """The architecture, its parallel layout, memory savers and kernels, under Bridge's names.

    A kernel switch that is None is left to Bridge.
    """

    KEY = "model"

    # A log names its config by a hash of the file, so the fields keep the order that files have.
    _PLACED_AFTER: ClassVar[dict[str, tuple[str, ...]]] = {
        "mtp_loss_scaling_factor": (
            "vision_num_layers", "vision_hidden_size", "vision_ffn_hidden_size",
            "vision_num_attention_heads", "freeze_language_model", "freeze_vision_model",
        ),
        "cuda_graph_modules": (
            "vision_cuda_graph_impl", "vision_cuda_graph_scope", "max_vision_cuda_graph_seq_length",
        ),
    }  # fmt: skip
    layer_kinds: list[str] = attrs.Factory(list)  # Repeated, so that it comes first.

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

    not_imported: list[str] = attrs.Factory(list)
    """Settings of an imported run that this config could not keep. The tools warn of them."""

    # Architecture. Layers count as the model card counts them.
    num_layers: Layers = 1
    hidden_size: Count = 1
    share_embeddings_and_output_weights: bool | None = None
    vocab_size: Count | None = None
    """None means the tokenizer's."""
    should_pad_vocab: bool = False
    seq_length: Count = 4096
    hybrid_layer_pattern: Pattern | None = None
    """The letter of one kind for each layer. | ends a chunk."""
    mtp_num_layers: LayersOrZero | None = None
    mtp_hybrid_override_pattern: Pattern | None = None
    mtp_use_repeated_layer: bool | None = None
    mtp_loss_scaling_factor: Ratio | None = None
    init_method_std: Ratio | None = None

    # Parallel layout.
    tensor_model_parallel_size: Count = 1
    pipeline_model_parallel_size: Layers = 1
    virtual_pipeline_model_parallel_size: Annotated[int, Range(1, 256)] | None = None
    context_parallel_size: Count = 1
    expert_model_parallel_size: Count = 1
    expert_tensor_parallel_size: Count | None = None
    tensor_parallel_num_weight_shards: Count | None = None
    """Above TP, each dense weight is also sharded over replicas, and gathered for each pass."""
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
    fine_grained_offloading_max_inflight_offloads: Natural | None = None
    delay_offload_until_cuda_graph: bool = False
    init_model_with_meta_device: bool = False
    disable_parameter_transpose_cache: bool = False

    # CUDA graphs.
    cuda_graph_impl: Literal["none", "transformer_engine", "local", "full_iteration"] = "none"
    cuda_graph_modules: list[GraphModule] = attrs.Factory(list)

    # Kernels and loss.
    transformer_impl: Literal["transformer_engine", "local"] = "transformer_engine"
    attention_backend: Literal["auto", "flash", "fused", "unfused", "local"] | None = None
    apply_rope_fusion: bool | None = None
    bias_activation_fusion: bool | None = None
    gradient_accumulation_fusion: bool | None = None
    use_fused_weighted_squared_relu: bool = False
    use_transformer_engine_op_fuser: bool = False
    cross_entropy_loss_fusion: bool | None = None
    cross_entropy_fusion_impl: Literal["native", "te"] = "native"
    calculate_per_token_loss: bool = False

    @classmethod
    def from_hf(cls, hf_config: Mapping[str, Any], **settings: Any) -> "Model":
        """Return a model for the values of a config.json. `settings` add what those do not say."""
        fields = fields_from_hf(hf_config, current_plugins(), cls._fields()) | settings
        if "num_layers" not in fields:
            raise InvalidValueError("the Hugging Face config lacks num_hidden_layers")
        return cls(**fields)

    @property
    def name(self) -> str:
        """Its id on the Hub, or else the name of the folder or file that it came from."""
        known = self.hf_model_id or self.hf_config.get("_name_or_path")
        name = str(known or self.hf_config.get("model_type") or "model").rstrip("/")
        return name.rpartition("/")[2] if name.startswith("/") else name

    @property
    def architecture(self) -> Architecture | None:
        """The record of the plugin that vouches for this model's architecture, if one does."""
        return vouched_architecture(self.hf_config, self.plugins)

    @property
    def hf_text_config(self) -> Mapping[str, Any]:
        """The language model's Hugging Face values, which a multimodal `hf_config` nests."""
        return text_values(self.hf_config)

    @property
    def fields_by_hf_key(self) -> Mapping[str, list[str]]:
        """The fields that hold the value of each Hugging Face key, in place of `hf_config`."""
        return fields_by_hf_key(self)

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer, as the kinds of its parts."""
        if self.hybrid_layer_pattern:
            return self.layers_of(self.hybrid_layer_pattern)
        return place_kinds(self, self.kind_records.values())

    @property
    def kinds(self) -> frozenset[str]:
        """The kinds that it is made of: in its layers, its prediction layers and any tower."""
        return self.derived(Model._kinds)

    def _kinds(self) -> frozenset[str]:
        if self.hybrid_layer_pattern:
            names = {kind.name for kind in self._kinds_by_letter(self._letters()).values()}
        else:
            names = {name for layer in set(self.layers) for name in layer}
        for kind in self.kind_records.values():
            if kind.precedes_layers and kind.precedes_layers(self):
                names.add(kind.name)
        return frozenset(names)

    @property
    def unplaced_kinds(self) -> list[LayerKind]:
        """The kinds that its settings ask for, and that no layer has a place for."""
        return self.derived(Model._unplaced_kinds) if self.layer_kinds else []

    def _unplaced_kinds(self) -> list[LayerKind]:
        records = self.kind_records
        replaced = {records[name].replaces for name in self.kinds if name in records}
        return [
            kind
            for name, kind in records.items()
            if name in self.layer_kinds
            and name not in self.kinds | replaced
            and any(places_of(self, kind)[: self.num_layers])
        ]

    @property
    def kind_records(self) -> Mapping[str, LayerKind]:
        """The installed kinds whose fields or letters it has, by name."""
        if not self.hybrid_layer_pattern:
            return self._kinds_with_fields()
        lettered = self._kinds_by_letter(self._letters()).values()
        return {**self._kinds_with_fields(), **{kind.name: kind for kind in lettered}}

    def layers_of(self, pattern: str) -> tuple[Layer, ...]:
        """Return the layers of a hybrid pattern, without the prediction layers after a slash."""
        letters = pattern.partition("/")[0]
        kinds = self._kinds_by_letter(letters)
        return tuple((kinds[letter].name,) for letter in letters if letter in kinds)

    def _letters(self) -> str:
        return (self.hybrid_layer_pattern or "") + (self.mtp_hybrid_override_pattern or "")

    def _kinds_by_letter(self, letters: str) -> dict[str, LayerKind]:
        own = self._kinds_with_fields()
        return {
            letter: kind
            for letter in dict.fromkeys(letters)
            if (kind := kind_claiming(self.plugins, letter_claim(letter), own))
        }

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
    def vision_pooled_tokens(self) -> int:
        """The tokens that an image becomes, if the tower takes one size and pools it; or else 0.

        The engine runs Transformers' own module for such a tower, whole on each TP rank.
        """
        tokens = self.hf_config.get("mm_tokens_per_image")
        return tokens if isinstance(tokens, int) else 0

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
