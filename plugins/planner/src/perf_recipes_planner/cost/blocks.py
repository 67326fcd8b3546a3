"""The parts of a layer: their weights, their arithmetic and what they keep for the backward pass.

Everything here is for one token and before any sharding.
"""

from typing import Literal, NamedTuple

import attrs

from perf_recipes import Model

BF16_BYTES = 2
IMAGE_PATCHES = 256
"""Bridge's mock conversations have one image of 256 x 256 pixels, in patches of 16 x 16."""


class Matmul(NamedTuple):
    name: str
    inputs: int
    outputs: int
    split: Literal["outputs", "inputs", "tokens"]
    """What TP divides."""
    copies: int = 1
    is_quantized: bool = True
    is_counted: bool = True
    """Whether Bridge's count of model FLOPs includes it."""

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


class Saved(NamedTuple):
    """A tensor that waits for the backward pass."""

    width: float
    place: Literal["residual", "split", "routed", "routed split"]
    """residual: TP divides it only under sequence parallelism. routed: one for each expert."""
    feeds: str = ""
    """The matmul that alone needs it: kept in its format, and not at all if that is frozen."""
    recomputed_by: tuple[str, ...] = ()
    offloaded_as: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Block:
    kind: str
    """Its name among Bridge's CUDA-graph modules, where it has one."""
    matmuls: tuple[Matmul, ...] = ()
    other_parameters: int = 0
    saved: tuple[Saved, ...] = ()
    streamed_width: float = 0
    """Values that norms, activations and the like read and write, in both passes."""
    kernels: int = 0
    """Launched in both passes, apart from those of experts and of quantization."""
    attention_width: int = 0
    kv_width: int = 0
    scan_width: int = 0
    scan_state: int = 0
    other_counted_flops: float = 0
    """Forward FLOPs in Bridge's count beyond the matmuls and attention."""
    expert_matmuls: tuple[Matmul, ...] = ()
    experts: int = 0
    top_k: int = 0

    @property
    def dense_parameters(self) -> int:
        return self.other_parameters + sum(matmul.parameters for matmul in self.matmuls)

    @property
    def parameters_per_expert(self) -> int:
        return sum(matmul.parameters for matmul in self.expert_matmuls)


def _normed_input(model: Model, matmul: str, offloaded_as: str = "") -> tuple[Saved, Saved]:
    hidden = model.hidden_size
    return Saved(hidden, "residual", offloaded_as=(offloaded_as,)), Saved(
        hidden, "residual", matmul
    )


def _norm_and_residual_width(model: Model) -> int:
    return 11 * model.hidden_size


def attention(model: Model) -> Block:
    hidden, head = model.hidden_size, model.head_size
    query = model.num_attention_heads * head
    kv = (model.num_query_groups or model.num_attention_heads) * head
    gate = query * bool(model.attention_output_gate)
    normed = (query + 2 * kv) * bool(model.qk_layernorm)
    return Block(
        kind="attn",
        matmuls=(
            Matmul("linear_qkv", hidden, query + 2 * kv + gate, "outputs"),
            Matmul("linear_proj", query, hidden, "inputs"),
        ),
        other_parameters=hidden + 2 * head * bool(model.qk_layernorm),
        saved=(
            *_normed_input(model, "linear_qkv", "attn_norm"),
            Saved(query + 2 * kv, "split", offloaded_as=("core_attn",)),
            Saved(normed + 2 * gate, "split"),
            Saved(query, "split", offloaded_as=("attn_proj",)),
        ),
        streamed_width=_norm_and_residual_width(model) + 6 * (query + kv) + 6 * normed + 8 * gate,
        kernels=30 + 10 * bool(normed) + 6 * bool(gate),
        attention_width=query,
        kv_width=2 * kv,
    )


def _gates(model: Model) -> int:
    return 1 if model.gated_linear_unit is False else 2


def _mlp_matmuls(model: Model, hidden: int, width: int) -> tuple[Matmul, Matmul]:
    return (
        Matmul("linear_fc1", hidden, _gates(model) * width, "outputs"),
        Matmul("linear_fc2", width, hidden, "inputs"),
    )


def activation_width(model: Model, width: int) -> int:
    """Values that an MLP's activation function reads and writes, in both passes."""
    return (3 * _gates(model) + 2) * width


def mlp(model: Model) -> Block:
    width = model.ffn_hidden_size or 4 * model.hidden_size
    residual, normed = _normed_input(model, "linear_fc1", "mlp_norm")
    return Block(
        kind="mlp",
        matmuls=_mlp_matmuls(model, model.hidden_size, width),
        other_parameters=model.hidden_size,
        saved=(
            residual,
            normed._replace(recomputed_by=("mlp",)),
            Saved(_gates(model) * width, "split", recomputed_by=("mlp",)),
            Saved(width, "split", "linear_fc2", ("mlp",)),
        ),
        streamed_width=_norm_and_residual_width(model) + activation_width(model, width),
        kernels=20,
    )


def experts(model: Model) -> Block:
    hidden, count = model.hidden_size, model.num_moe_experts or 1
    width = model.moe_ffn_hidden_size or model.ffn_hidden_size or 4 * hidden
    shared, latent = model.moe_shared_expert_intermediate_size or 0, model.moe_latent_size
    matmuls = [Matmul("router", hidden, count, "tokens", is_quantized=False, is_counted=False)]
    if shared:
        matmuls += _mlp_matmuls(model, hidden, shared)
    if latent:
        matmuls.append(Matmul("fc1_latent_proj", hidden, latent, "tokens"))
        matmuls.append(Matmul("fc2_latent_proj", latent, hidden, "tokens"))
    whole, fused = ("moe",), "fused_group_mlp"
    return Block(
        kind="moe",
        matmuls=tuple(matmuls),
        expert_matmuls=_mlp_matmuls(model, latent or hidden, width),
        experts=count,
        top_k=model.moe_router_topk or 2,
        other_parameters=hidden,
        saved=(
            Saved(hidden, "residual", offloaded_as=("mlp_norm",)),
            Saved(hidden, "residual", recomputed_by=("layernorm",)),
            Saved(6 * count + (latent or 0), "residual", recomputed_by=whole),  # Scores are FP32.
            Saved(_gates(model) * shared, "split", "", (*whole, "shared_experts")),
            Saved(shared, "split", "linear_fc2", (*whole, "shared_experts")),
            Saved(latent or hidden, "routed", "linear_fc1", whole, ("expert_fc1", fused)),
            Saved(_gates(model) * width, "routed split", "", whole, ("moe_act", fused)),
            Saved(width, "routed split", "linear_fc2", (*whole, "moe_act"), (fused,)),
        ),
        streamed_width=_norm_and_residual_width(model)
        + activation_width(model, shared)
        + 40 * count,
        kernels=20 * bool(shared) + 12 * bool(latent),
    )


def mamba(model: Model) -> Block:
    hidden, heads, state = model.hidden_size, model.mamba_heads, model.mamba_state_dim
    inner, groups = heads * model.mamba_head_dim, 2 * model.mamba_num_groups * state
    projected = model.mamba_projection_width
    return Block(
        kind="mamba",
        matmuls=(
            Matmul("in_proj", hidden, projected, "outputs"),
            Matmul("out_proj", inner, hidden, "inputs"),
        ),
        other_parameters=hidden + 5 * (inner + groups) + 3 * heads + inner,
        saved=(
            *_normed_input(model, "in_proj"),
            Saved(projected + inner, "split"),
            Saved(inner, "split", "out_proj"),
        ),
        streamed_width=_norm_and_residual_width(model),
        kernels=50,
        scan_width=inner,
        scan_state=state,
        # Bridge counts the inner width as twice the hidden size, whatever the heads make it.
        # Following it keeps TFLOP/s comparable with logs; time uses the real shapes.
        other_counted_flops=7 * 2 * hidden * state + 6 * hidden * (2 * hidden - inner),
    )


def gated_delta_net(model: Model) -> Block:
    hidden, heads, head = (
        model.hidden_size,
        model.linear_num_value_heads,
        model.linear_value_head_dim,
    )
    keys, values = model.linear_num_key_heads * model.linear_key_head_dim, heads * head
    convolved = 2 * keys + values
    convolution = model.linear_conv_kernel_dim * convolved
    whole = ("gdn",)
    return Block(
        kind="attn",
        matmuls=(
            Matmul("in_proj", hidden, convolved + values + 2 * heads, "outputs"),
            Matmul("out_proj", values, hidden, "inputs"),
        ),
        other_parameters=hidden + convolution + 2 * heads + head,
        saved=(
            *_normed_input(model, "in_proj"),
            # The projection, the convolution's output, q, k and v for each value head, the chunks'
            # 64 x 64 inverses, and the output before its norm.
            Saved(2 * convolved + 5 * values + 64 * heads, "split", recomputed_by=whole),
            Saved(values, "split", "out_proj", (*whole, "gdn_norm_out")),
        ),
        streamed_width=_norm_and_residual_width(model) + 6 * convolved,
        kernels=70,
        scan_width=values,
        scan_state=model.linear_key_head_dim,
        other_counted_flops=2 * convolution + 8 * heads * head**2,
    )


def output_layer(model: Model, vocab_size: int) -> Block:
    """The final norm, the logits and the loss."""
    is_in_place = (
        model.cross_entropy_fusion_impl == "te" and model.cross_entropy_loss_fusion is not False
    )
    copies = 1 if is_in_place else 3  # Otherwise an FP32 softmax lives beside the logits.
    return Block(
        kind="loss",
        matmuls=(
            Matmul("output_layer", model.hidden_size, vocab_size, "outputs", is_quantized=False),
        ),
        other_parameters=model.hidden_size,
        saved=(*_normed_input(model, "output_layer"), Saved(copies * vocab_size, "split")),
        streamed_width=5 * copies**2 * vocab_size,
        kernels=40,
    )


def mtp_projection(model: Model) -> Block:
    """Joins the hidden state and the next token's embedding before a prediction layer."""
    hidden = model.hidden_size
    return Block(
        kind="mtp",
        matmuls=(Matmul("eh_proj", 2 * hidden, hidden, "outputs", is_counted=not model.is_hybrid),),
        other_parameters=3 * hidden,
        saved=(Saved(2 * hidden, "residual"), Saved(2 * hidden, "residual", "eh_proj")),
        streamed_width=2 * _norm_and_residual_width(model),
        kernels=40,
    )


def vision_tower(model: Model) -> Block:
    """All of it, for one patch. A merger sees one token for every four patches."""
    depth, hidden = model.vision_num_layers or 0, model.vision_hidden_size or 0
    width = model.vision_ffn_hidden_size or 4 * hidden
    patch = model.vision_value("in_channels", 3) * model.vision_value("temporal_patch_size", 2)
    patch *= model.vision_value("patch_size", 16) ** 2
    shapes = (
        ("linear_qkv", hidden, 3 * hidden, "outputs"),
        ("linear_proj", hidden, hidden, "inputs"),
        ("linear_fc1", hidden, width, "outputs"),
        ("linear_fc2", width, hidden, "inputs"),
    )
    return Block(
        kind="vision",
        matmuls=(
            Matmul("patch_embed", patch, hidden, "tokens", is_quantized=False),
            *(Matmul(*shape, copies=depth, is_quantized=False) for shape in shapes),  # type: ignore[arg-type]
        ),
        other_parameters=depth * (9 * hidden + width)
        + hidden * (1 + model.vision_value("num_position_embeddings", 0)),
        saved=(
            Saved(depth * 4 * hidden, "residual"),
            Saved(depth * (4 * hidden + 2 * width), "split"),
        ),
        streamed_width=depth * (34 * hidden + 5 * width),
        kernels=50 * depth,
        attention_width=2 * depth * hidden,  # Not causal, so twice the work.
    )


def patches_per_token(model: Model) -> int:
    return model.vision_value("spatial_merge_size", 2) ** 2


def vision_projection(model: Model) -> Block:
    """The mergers that turn groups of patches into tokens, for one such token."""
    merged = patches_per_token(model) * (model.vision_hidden_size or 0)
    copies = 1 + model.vision_deepstack_outputs
    return Block(
        kind="projection",
        matmuls=(
            Matmul("merger_fc1", merged, merged, "outputs", copies, is_quantized=False),
            Matmul("merger_fc2", merged, model.hidden_size, "inputs", copies, is_quantized=False),
        ),
        other_parameters=copies * (3 * merged + model.hidden_size),
        saved=(Saved(copies * 4 * merged, "split"),),
        kernels=20 * copies,
    )
