"""The weights of sparse attention and of its indexer, and what the engine refuses in them."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.latent_attention import rules as latent
from perf_recipes_deepseek.sparse_attention import INDEXER, NAME, settings_of
from perf_recipes_preflight import (
    EVERY_TRAIT,
    Finding,
    LayerRules,
    Layout,
    Matmul,
    Switch,
    architecture_of,
    chunk_sizes,
    error,
    is_built_as_hybrid,
    layout_error,
    warning,
)


def indexer_matmuls(model: Model) -> list[Matmul]:
    """Each TP rank has the whole indexer."""
    sparse, hidden = settings_of(model), model.hidden_size
    heads, width = sparse.dsa_indexer_n_heads or 0, sparse.dsa_indexer_head_dim or 0
    return [
        Matmul("linear_wq_b", sparse.q_lora_rank or hidden, heads * width, "tokens"),
        Matmul("linear_wk", hidden, width, "tokens"),
        Matmul("linear_weights_proj", hidden, heads, "tokens"),
    ]


@error
def sparse_settings(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Sparse attention needs an architecture that is built with it, and an indexer's sizes."""
    sparse, architecture = settings_of(cfg.model), architecture_of(cfg)
    if architecture and NAME not in architecture.kinds:
        message = "the engine builds this architecture without an indexer."
        return Finding(message, {"model.dsa_indexer_topk": None})
    if sparse.dsa_indexer_n_heads and sparse.dsa_indexer_head_dim:
        return None
    return Finding(
        "the indexer needs model.dsa_indexer_n_heads and model.dsa_indexer_head_dim.",
        {
            "model.dsa_indexer_n_heads": sparse.dsa_indexer_n_heads or 32,
            "model.dsa_indexer_head_dim": sparse.dsa_indexer_head_dim or 128,
        },
    )


@error
def sparse_switches(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Sparse attention has no fused RoPE and no biases, and CP must gather its keys."""
    model = cfg.model
    if model.apply_rope_fusion:
        return Finding("sparse attention has no fused RoPE.", {"model.apply_rope_fusion": False})
    if model.add_bias_linear:
        return Finding("sparse attention takes no biases.", {"model.add_bias_linear": False})
    if layout.cp > 1 and model.cp_comm_type not in (None, "allgather", "all_gather"):
        message = f"sparse attention gathers its keys over CP, and has no {model.cp_comm_type}."
        return Finding(message, {"model.cp_comm_type": "allgather"})
    return None


@error
def sparse_precision(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """From Bridge 0.8, a model with sparse attention does not train in FP8 or FP4."""
    precision = cfg.mixed_precision
    if not (is_built_as_hybrid(cfg) and (precision.fp8 or precision.fp4)):
        return None
    message = f"the engine trains sparse attention only in BF16, and not in {precision.name}."
    return Finding(message, {"mixed_precision": "bf16"})


@error
def sparse_recompute(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """From Bridge 0.8, `core_attn` cannot be recomputed apart from the indexer's choice."""
    modules = cfg.model.recomputed_modules
    if not (is_built_as_hybrid(cfg) and "core_attn" in modules):
        return None
    return Finding(
        "core_attn cannot be recomputed, since the indexer's choice is gone by then.",
        {"model.recompute_modules": [name for name in modules if name != "core_attn"]},
    )


@layout_error
def sparse_stages(model: Model, layout: Layout) -> Finding | None:
    """With sparse attention, every pipeline stage needs at least one layer."""
    if layout.pp == 1 or all(chunk_sizes(model, layout)):
        return None
    return Finding("a stage has no layer, which sparse attention needs.", vary=["split", "pp"])


@warning
def sparse_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Without fused kernels, sparse attention keeps every score, which the estimate leaves out."""
    if _is_fused(cfg):
        return None
    return Finding(
        "unfused sparse attention keeps a score for each pair of tokens, so it needs more memory "
        "and time than estimated.",
        {"model.dsa_kernel_backend": "cudnn"},
    )


def _is_fused(cfg: ConfigContainer) -> bool:
    return settings_of(cfg.model).dsa_kernel_backend in ("cudnn", "tilelang")


RULES = [
    LayerRules(
        NAME,
        latent.matmuls,
        [
            latent.latent_settings,
            latent.latent_rope,
            latent.latent_lora,
            sparse_settings,
            sparse_switches,
            sparse_precision,
            sparse_recompute,
            sparse_stages,
            sparse_kernel,
        ],
    ),
    LayerRules(INDEXER, indexer_matmuls, lora_targets=()),
]
SWITCHES = [
    Switch(
        name="fused sparse attention",
        does="Scores and attends in fused kernels, which keep no score for each pair of tokens.",
        is_on=_is_fused,
        off=lambda cfg: {"model.dsa_kernel_backend": "none"},
        right_with=EVERY_TRAIT,
        evidence="core/transformer/experimental_attention_variant/dsa_kernels.py: "
        "use_fused_dsa_kernels",
        keys=("model.dsa_kernel_backend",),
    )
]
