"""The weights of sparse attention and of its indexer, and what the engine refuses in them."""

from fnmatch import fnmatchcase

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.latent_attention import rules as latent
from perf_recipes_deepseek.sparse_attention import INDEXER, INDEXER_LOSS, NAME, settings_of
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
    is_real_run,
    layout_error,
    warning,
)

HOPPER = 9
"""Its compute capability, which is the least that cuDNN's sparse kernels need."""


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
    """Bridge 0.8 cannot recompute its `core_attn`, nor 0.6 its `mla_up_proj` in FP8 or FP4."""
    modules, precision = cfg.model.recomputed_modules, cfg.mixed_precision
    if is_built_as_hybrid(cfg):
        refused, why = "core_attn", "since the indexer's choice is gone by then"
    elif precision.fp8 or precision.fp4:
        refused, why = "mla_up_proj", f"since sparse attention refuses that in {precision.name}"
    else:
        return None
    if refused not in modules:
        return None
    return Finding(
        f"{refused} cannot be recomputed, {why}.",
        {"model.recompute_modules": [name for name in modules if name != refused]},
    )


@error
def sparse_lora(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Under TP, Bridge 0.6 trains only half of sparse attention's `linear_kv_up_proj` adapter."""
    if not cfg.peft or layout.tp == 1 or is_built_as_hybrid(cfg):
        return None
    last_names = [target.rpartition(".")[2] for target in cfg.peft.target_modules]
    if not any(fnmatchcase("linear_kv_up_proj", name) for name in last_names):
        return None
    # Other targets are only advice, since `plan` would apply a remedy and so change the training.
    return Finding(
        f"under TP={layout.tp}, half of the adapter of linear_kv_up_proj gets no gradient.",
        {"model.tensor_model_parallel_size": 1},
        advice="or use Bridge 0.8, or leave it out of peft.target_modules",
    )


@layout_error
def sparse_stages(model: Model, layout: Layout) -> Finding | None:
    """With sparse attention, every pipeline stage needs at least one layer."""
    if layout.pp == 1 or all(chunk_sizes(model, layout)):
        return None
    return Finding("a stage has no layer, which sparse attention needs.", vary=["split", "pp"])


@error
def sparse_gpu(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """cuDNN's kernels for sparse and compressed attention need Hopper or later."""
    if settings_of(cfg.model).dsa_kernel_backend != "cudnn" or has_cudnn_kernels(cfg):
        return None
    return Finding(
        f"cuDNN has no kernels for sparse attention on {cfg.cluster.gpu}.",
        {"model.dsa_kernel_backend": "none"},
    )


@warning
def sparse_kernel(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Without fused kernels, sparse attention keeps every score, which the estimate leaves out."""
    if _is_fused(cfg):
        return None
    message = (
        "unfused sparse attention keeps a score for each pair of tokens, so it needs more memory "
        "and time than estimated."
    )
    if has_cudnn_kernels(cfg):
        return Finding(message, {"model.dsa_kernel_backend": "cudnn"})
    return Finding(message, advice="use Hopper or later, which cuDNN's fused kernels need")


@warning
def indexer_untrained(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """An indexer learns only from its own loss, which a real run from scratch must have."""
    checkpoint, architecture = cfg.checkpoint, architecture_of(cfg)
    has_weights = checkpoint.pretrained_checkpoint or checkpoint.load not in (None, checkpoint.save)
    weight = settings_of(cfg.model).dsa_indexer_loss_coeff
    if weight is None and architecture:
        weight = architecture.builds.get("dsa_indexer_loss_coeff")
    if weight or has_weights or not is_real_run(cfg):
        return None
    message = "the indexer has no loss, so it stays random, and so does its choice of tokens."
    return Finding(message, INDEXER_LOSS)


def has_cudnn_kernels(cfg: ConfigContainer) -> bool:
    return cfg.cluster.hardware.compute_capability >= HOPPER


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
            sparse_lora,
            sparse_stages,
            sparse_gpu,
            sparse_kernel,
        ],
    ),
    LayerRules(INDEXER, indexer_matmuls, [indexer_untrained], lora_targets=()),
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
