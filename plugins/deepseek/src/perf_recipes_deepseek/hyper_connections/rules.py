"""The weights of hyper-connections, and what the engine refuses beside them."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.hyper_connections import NAME, settings_of
from perf_recipes_preflight import (
    Finding,
    Harm,
    LayerRules,
    Layout,
    Matmul,
    Remedy,
    Switch,
    error,
)

_NO_GRAPHS: Remedy = {"model.cuda_graph_impl": "none", "model.cuda_graph_modules": []}
_NO_OFFLOAD: Remedy = {
    "model.fine_grained_activation_offloading": False,
    "model.cpu_offloading": False,
}
_SPLIT = "model.mhc_recompute_attn_cuda_graph_split"


def matmuls(model: Model) -> list[Matmul]:
    """Each of a layer's two parts has weights for reading, writing and mixing the streams."""
    streams = settings_of(model).mhc_num_residual_streams
    inputs, outputs = streams * model.hidden_size, streams * (streams + 2)
    return [
        Matmul("mapping_proj", inputs, outputs, "tokens", 2, is_quantized=False, is_counted=False)
    ]


def _not_recomputing(model: Model, module: str) -> Remedy:
    return {"model.recompute_modules": [m for m in model.recomputed_modules if m != module]}


@error
def hyper_recompute(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Recompute of `mhc` rules out recompute of `mlp`, and fine-grained offload."""
    model = cfg.model
    if "mhc" not in model.recomputed_modules:
        return None
    if "mlp" in model.recomputed_modules:
        return Finding("mhc and mlp cannot both be recomputed.", _not_recomputing(model, "mlp"))
    if model.fine_grained_activation_offloading:
        message = "mhc cannot be recomputed beside fine-grained offload."
        return Finding(message, _NO_OFFLOAD, _not_recomputing(model, "mhc"))
    return None


def _is_graphed(model: Model) -> bool:
    return model.cuda_graph_impl == "transformer_engine" or model.graphs_whole_iteration


def _can_split(model: Model) -> bool:
    graphs_attention_alone = (
        model.cuda_graph_impl == "transformer_engine" and model.cuda_graph_modules == ["attn"]
    )
    return graphs_attention_alone and set(model.recomputed_modules) - {"mla_up_proj"} == {"mhc"}


@error
def hyper_graph_split(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Only a graph of attention alone can be split from the recompute of hyper-connections."""
    if not settings_of(cfg.model).mhc_recompute_attn_cuda_graph_split or _can_split(cfg.model):
        return None
    return Finding(
        f"{_SPLIT} needs Transformer Engine's graphs of attn alone, and recompute of mhc with "
        "at most mla_up_proj.",
        {_SPLIT: False},
    )


@error
def hyper_graphs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Hyper-connections can be recomputed only outside a CUDA graph."""
    model = cfg.model
    is_split = settings_of(model).mhc_recompute_attn_cuda_graph_split
    if not _is_graphed(model) or "mhc" not in model.recomputed_modules or is_split:
        return None
    if _can_split(model):
        return Finding("mhc cannot be recomputed inside a CUDA graph.", {_SPLIT: True})
    remedies = (_NO_GRAPHS, _not_recomputing(model, "mhc"))
    return Finding("mhc cannot be recomputed inside a CUDA graph.", *remedies)


@error
def hyper_graph_offload(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With hyper-connections, CUDA graphs take no offload."""
    model = cfg.model
    if _is_graphed(model) and (model.fine_grained_activation_offloading or model.cpu_offloading):
        return Finding("graphs of hyper-connections take no offload.", _NO_OFFLOAD, _NO_GRAPHS)
    return None


@error
def hyper_graph_experts(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With hyper-connections, Transformer Engine's CUDA graphs cannot hold the experts."""
    model, modules = cfg.model, cfg.model.cuda_graph_modules
    holds_experts = model.has_experts and (not modules or "moe" in modules)
    if model.cuda_graph_impl == "transformer_engine" and holds_experts:
        return Finding("graphs of hyper-connections cannot hold the experts.", _NO_GRAPHS)
    return None


@error
def hyper_fusion(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The fused kernels for hyper-connections add the norm's epsilon after the square root."""
    own = settings_of(cfg.model)
    if not own.use_fused_mhc or own.mhc_norm_eps_inside_sqrt is False:
        return None
    return Finding(
        "fused hyper-connections need model.mhc_norm_eps_inside_sqrt=false.",
        {"model.use_fused_mhc": False},
        {"model.mhc_norm_eps_inside_sqrt": False},
    )


def _refused_recompute(model: Model) -> dict[str, str]:
    return {} if NAME in model.kinds else {"mhc": "without hyper-connections"}


RULES = LayerRules(
    NAME,
    matmuls,
    [
        hyper_recompute,
        hyper_graph_split,
        hyper_graphs,
        hyper_graph_offload,
        hyper_graph_experts,
        hyper_fusion,
    ],
    module="hyper_connection",
    refused_recompute=_refused_recompute,
    lora_targets=(),
)
SWITCHES = [
    Switch.of_settings(
        "fused hyper-connections",
        {"model.use_fused_mhc": False, "model.mhc_norm_eps_inside_sqrt": None},
        does="Mixes the residual streams in a few fused kernels, in place of many small ones.",
        right_with=("data", "packs"),
        harms=(Harm(("weights", "export"), "Hugging Face's model has another norm"),),
        evidence="core/transformer/hyper_connection.py: use_fused_mhc",
    ),
]
