"""The weights of compressed attention, and what the engine refuses in it."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.compressed_attention import HEAVY, LIGHT, NAME, RATIOS, settings_of
from perf_recipes_deepseek.latent_attention.rules import latent_rope
from perf_recipes_deepseek.sparse_attention.rules import (
    HOPPER,
    has_cudnn_kernels,
    indexer_untrained,
    sparse_gpu,
    sparse_kernel,
)
from perf_recipes_deepseek.v4.models import CONTIGUOUS_CP
from perf_recipes_preflight import (
    Finding,
    LayerRules,
    Layout,
    Matmul,
    Remedy,
    architecture_of,
    error,
    is_built_as_hybrid,
    layout_error,
)


def matmuls(model: Model) -> list[Matmul]:
    own, hidden = settings_of(model), model.hidden_size
    query, rank = model.num_attention_heads * own.v_head_dim, own.q_lora_rank or 0
    groups, narrow = own.output_projection_groups, own.output_projection_lora_rank
    return [
        Matmul("linear_q_down_proj", hidden, rank, "tokens"),
        Matmul("linear_q_up_proj", rank, query, "outputs", recomputed_by="mla_up_proj"),
        Matmul("linear_kv_proj", hidden, own.v_head_dim, "outputs", recomputed_by="mla_up_proj"),
        Matmul("linear_o_group_proj", query // groups, narrow, "tokens", copies=groups),
        Matmul("linear_proj", groups * narrow, hidden, "inputs"),
    ]


def _compressor(model: Model, width: int) -> list[Matmul]:
    """A value and a gate for each token. They stay in BF16."""
    return [
        Matmul(name, model.hidden_size, width, "tokens", is_quantized=False)
        for name in ("linear_wkv", "linear_wgate")
    ]


def light_matmuls(model: Model) -> list[Matmul]:
    """Its summaries overlap, so each token has two values. The indexer has its own compressor."""
    own = settings_of(model)
    heads, width = own.dsa_indexer_n_heads or 0, own.dsa_indexer_head_dim or 0
    return [
        *_compressor(model, 2 * own.v_head_dim),
        *_compressor(model, 2 * width),
        Matmul("linear_wq_b", own.q_lora_rank or 0, heads * width, "tokens"),
        Matmul("linear_weights_proj", model.hidden_size, heads, "tokens", is_quantized=False),
    ]


def heavy_matmuls(model: Model) -> list[Matmul]:
    return _compressor(model, settings_of(model).v_head_dim)


@error
def compressed_engine(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Compressed attention needs an architecture that is built with it, and Bridge 0.8."""
    if (architecture := architecture_of(cfg)) and NAME not in architecture.kinds:
        message = "the engine builds this architecture without compressed attention."
        return Finding(message, {"model.csa_compress_ratios": None})
    if is_built_as_hybrid(cfg):
        return None
    return Finding(
        f"the Megatron Core of Bridge {cfg.cluster.engine} has no compressed attention.",
        advice="use Bridge 0.8",
    )


@error
def compressed_shapes(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Each layer needs a ratio of 0, 4 or 128, and the output's groups must divide the heads."""
    model, own = cfg.model, settings_of(cfg.model)
    ratios, width = own.csa_compress_ratios or [], model.num_attention_heads * own.v_head_dim
    if len(ratios) < model.num_layers:
        message = f"{len(ratios)} compression ratios do not cover {model.num_layers} layers."
        return Finding(message, advice="give model.csa_compress_ratios an entry for each layer")
    if others := set(ratios) - {0, *RATIOS.values()}:
        message = f"the engine compresses by 4 or by 128, and not by {min(others)}."
        return Finding(message, advice="change model.csa_compress_ratios")
    if width % own.output_projection_groups:
        message = f"{own.output_projection_groups} groups do not divide the heads' {width} values."
        return Finding(message, {"model.output_projection_groups": 1})
    if own.v_head_dim <= own.qk_pos_emb_head_dim:
        message = f"a head of {own.v_head_dim} has no room beside its positional part."
        return Finding(message, {"model.v_head_dim": 2 * own.qk_pos_emb_head_dim})
    if not own.q_lora_rank:
        return Finding("compressed attention needs model.q_lora_rank.", {"model.q_lora_rank": 1024})
    return None


@layout_error
def compressed_with_tp(model: Model, layout: Layout) -> Finding | None:
    """Compressed attention has one key for all heads, and takes no TP."""
    if layout.tp == 1:
        return None
    return Finding(f"compressed attention needs TP=1, not {layout.tp}.", vary=["tp"])


@error
def compressed_with_cp(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under CP, compressed attention needs packs, and consecutive tokens on each rank."""
    if layout.cp == 1:
        return None
    if not _is_packed(cfg):
        message = f"compressed attention takes CP={layout.cp} only with packed samples."
        return Finding(message, {"model.context_parallel_size": 1})
    if layout.micro_batch > 1:
        return Finding("a micro-batch holds only one pack.", {"train.micro_batch_size": 1})
    settings = cfg.settings()
    if all(settings[key] == value for key, value in CONTIGUOUS_CP.items()):
        return None
    return Finding("summaries need consecutive tokens on each CP rank.", CONTIGUOUS_CP)


@error
def compressed_packs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Only cuDNN's kernels keep packed samples apart in compressed attention."""
    if not _is_packed(cfg) or settings_of(cfg.model).dsa_kernel_backend == "cudnn":
        return None
    message = "compressed attention takes packs only with cuDNN's kernels."
    if not has_cudnn_kernels(cfg):
        if cfg.dataset.enable_offline_packing:
            return Finding(message, {"dataset.enable_offline_packing": False})
        return Finding(message, advice="use Hopper or later, which those kernels need")
    return Finding(
        message,
        {"model.dsa_kernel_backend": "cudnn"},
        advice="or set dataset.enable_offline_packing=false",
    )


@error
def compressed_graphs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A graph of attention is captured with a mask, which compressed attention refuses."""
    modules = cfg.model.cuda_graph_modules
    is_graphed = cfg.model.cuda_graph_impl == "transformer_engine" and "attn" in (
        modules or ["attn"]
    )
    if not is_graphed or cfg.passthrough.get("model.sequence_packing_scheduler"):
        return None
    remedy: Remedy = {"model.cuda_graph_modules": [name for name in modules if name != "attn"]}
    if not remedy["model.cuda_graph_modules"]:
        remedy = {"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []}
    return Finding(
        "compressed attention can be graphed only with the engine's scheduler of packs; without "
        "it, the run fails when the graphs are captured.",
        remedy,
    )


def _is_packed(cfg: ConfigContainer) -> bool:
    return bool(cfg.dataset.enable_offline_packing or cfg.passthrough.get("dataset.provider"))


@error
def compressed_switches(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Compressed attention lacks some of latent attention's kernels and memory savers."""
    model, own = cfg.model, settings_of(cfg.model)
    remedy: Remedy
    if own.mla_down_proj_fusion:
        lacks, remedy = "fused down projections", {"model.mla_down_proj_fusion": False}
    elif own.dsa_kernel_backend == "tilelang":
        backend = "cudnn" if has_cudnn_kernels(cfg) else "none"
        lacks, remedy = "TileLang kernels", {"model.dsa_kernel_backend": backend}
    elif model.transformer_impl == "local":
        lacks, remedy = "local layers", {"model.transformer_impl": "transformer_engine"}
    elif "qkv_linear" in model.offloaded_modules:
        kept = [name for name in model.offloaded_modules if name != "qkv_linear"]
        lacks, remedy = "offload of qkv_linear", {"model.offload_modules": kept}
    else:
        return None
    return Finding(f"compressed attention has no {lacks}.", remedy)


@error
def compressed_indexer_loss(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """On Hopper, cuDNN's kernels take the indexer's loss only over the chosen summaries."""
    own = settings_of(cfg.model)
    is_dense = own.dsa_indexer_loss_coeff and not own.dsa_indexer_use_sparse_loss
    is_hopper = int(cfg.cluster.hardware.compute_capability) == HOPPER
    if not (is_dense and is_hopper and own.dsa_kernel_backend == "cudnn"):
        return None
    return Finding(
        f"the engine refuses the indexer's dense loss with cuDNN's kernels on {cfg.cluster.gpu}.",
        {"model.dsa_indexer_use_sparse_loss": True},
    )


RULES = [
    LayerRules(
        NAME,
        matmuls,
        [
            compressed_engine,
            compressed_shapes,
            compressed_with_tp,
            compressed_with_cp,
            compressed_packs,
            compressed_graphs,
            compressed_switches,
            latent_rope,
            sparse_gpu,
            sparse_kernel,
        ],
        refused_recompute=lambda model: {"core_attn": "in compressed attention"},
        lora_targets=("linear_q_down_proj", "linear_q_up_proj", "linear_kv_proj", "linear_proj"),
    ),
    LayerRules(LIGHT, light_matmuls, [compressed_indexer_loss, indexer_untrained], lora_targets=()),
    LayerRules(HEAVY, heavy_matmuls, lora_targets=()),
]
