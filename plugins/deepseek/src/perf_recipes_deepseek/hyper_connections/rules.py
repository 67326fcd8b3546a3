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


@error
def hyper_graphs(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """With hyper-connections, CUDA graphs take no offload, and recompute only outside them."""
    model = cfg.model
    recomputed, modules = set(model.recomputed_modules), model.cuda_graph_modules
    is_by_layer = model.cuda_graph_impl == "transformer_engine"
    is_split = settings_of(model).mhc_recompute_attn_cuda_graph_split
    can_split = is_by_layer and modules == ["attn"] and recomputed - {"mla_up_proj"} == {"mhc"}
    if is_split and not can_split:
        return Finding(
            f"{_SPLIT} needs Transformer Engine's graphs of attn alone, and recompute of mhc with "
            "at most mla_up_proj.",
            {_SPLIT: False},
        )
    if not (is_by_layer or model.graphs_whole_iteration):
        return None
    if "mhc" in recomputed and not is_split:
        remedies = [{_SPLIT: True}] if can_split else [_NO_GRAPHS, _not_recomputing(model, "mhc")]
        return Finding("mhc cannot be recomputed inside a CUDA graph.", *remedies)
    if model.fine_grained_activation_offloading or model.cpu_offloading:
        return Finding("graphs of hyper-connections take no offload.", _NO_OFFLOAD, _NO_GRAPHS)
    if is_by_layer and model.has_experts and (not modules or "moe" in modules):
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
    [hyper_recompute, hyper_graphs, hyper_fusion],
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
