"""The speed switches for CUDA graphs."""

from typing import Any

from perf_recipes import ConfigContainer
from perf_recipes_preflight.hf_values import architecture_of, rope_of, text_values
from perf_recipes_preflight.layers.attention import has_ordinary_attention
from perf_recipes_preflight.problems import Remedy
from perf_recipes_preflight.rules.graphs import NO_GRAPHS, graphs_without
from perf_recipes_preflight.switches.record import (
    EVERY_TRAIT,
    TRAINED,
    Harm,
    Switch,
    all_but,
    always_right,
)

_KEYS = ("model.cuda_graph_impl", "model.cuda_graph_modules")
_NO_BOUNDARIES = Harm(("packs",), "a graph cannot be told where the samples of a pack end")
_NO_PADDING_MASK = Harm(
    ("packs",), "the engine refuses a pack's padding mask there", releases=("0.8",)
)


def _graphs_any(cfg: ConfigContainer, *modules: str) -> bool:
    is_te = cfg.model.cuda_graph_impl == "transformer_engine"
    return is_te and any(module in cfg.model.cuda_graph_modules for module in modules)


def _graphs_whole_layers(cfg: ConfigContainer) -> bool:
    return cfg.model.cuda_graph_impl == "transformer_engine" and not cfg.model.cuda_graph_modules


def _has_special_rope(cfg: ConfigContainer) -> bool:
    """Return whether RoPE is YaRN or multimodal. Graphs of attention drop those two."""
    known = architecture_of(cfg)
    is_built_with_it = known and known.builds.get("position_embedding_type") in ("yarn", "mrope")
    is_yarn = rope_of(text_values(cfg.model)).get("rope_type") == "yarn"
    return bool(is_built_with_it or (is_yarn and has_ordinary_attention(cfg.model)))


def _graphs_of_modules(name: str, *modules: str, **known: Any) -> Switch:
    def is_on(cfg: ConfigContainer) -> bool:
        return _graphs_any(cfg, *modules)

    def off(cfg: ConfigContainer) -> Remedy:
        return graphs_without(cfg, *modules)

    return Switch(name=f"CUDA graphs of {name}", is_on=is_on, off=off, keys=_KEYS, **known)


SWITCHES = [
    Switch(
        name="CUDA graphs of attention",
        is_on=lambda cfg: _graphs_any(cfg, "attn") and not _has_special_rope(cfg),
        off=lambda cfg: graphs_without(cfg, "attn"),
        right_with=all_but("packs"),
        harms=(_NO_BOUNDARIES,),
        evidence=TRAINED,
        does="Replays attention as a CUDA graph, which saves the host its kernel launches.",
    ),
    Switch(
        name="CUDA graphs of attention with YaRN or multimodal RoPE",
        is_on=lambda cfg: (
            (_graphs_any(cfg, "attn") or _graphs_whole_layers(cfg)) and _has_special_rope(cfg)
        ),
        off=lambda cfg: graphs_without(cfg, "attn"),
        right_with=(),
        harms=(
            _NO_BOUNDARIES,
            Harm(("data", "weights"), "once it is captured, attention runs without positions"),
        ),
        evidence="core/transformer/cuda_graphs.py: get_rotary_pos_emb",
        does="Replays attention as a CUDA graph, which here runs without its positions.",
    ),
    _graphs_of_modules(
        "Mamba",
        "mamba",
        right_with=all_but("packs"),
        harms=(_NO_BOUNDARIES,),
        evidence=TRAINED,
        does="Replays the Mamba mixers as CUDA graphs, which saves the host their kernel launches.",
    ),
    _graphs_of_modules(
        "the MLP",
        "mlp",
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Replays the dense MLPs as CUDA graphs, which saves the host their kernel launches.",
    ),
    _graphs_of_modules(
        "the router",
        "moe_router",
        "moe_preprocess",
        right_with=EVERY_TRAIT,
        harms=(_NO_PADDING_MASK,),
        evidence=TRAINED,
        does="Replays the router as a CUDA graph, which saves the host its many small launches.",
    ),
    # This graph needs fixed shapes, which take a capacity that drops tokens, or the megakernel.
    _graphs_of_modules(
        "whole expert layers",
        "moe",
        right_with=all_but("packs", "adapters", "weights"),
        harms=(_NO_PADDING_MASK,),
        evidence="core/transformer/cuda_graphs.py: moe_megakernel_backend",
        does="Replays whole expert layers as CUDA graphs, which needs fixed shapes.",
    ),
    Switch(
        name="CUDA graphs of whole layers",
        is_on=lambda cfg: _graphs_whole_layers(cfg) and not _has_special_rope(cfg),
        off=lambda cfg: NO_GRAPHS,
        right_with=all_but("packs", "images", "adapters"),
        harms=(_NO_BOUNDARIES,),
        evidence="core/transformer/cuda_graphs.py: _layer_is_graphable",
        does="Replays each layer as one CUDA graph, which saves the host its kernel launches.",
    ),
    Switch(
        name="the engine's own CUDA graphs",
        is_on=lambda cfg: cfg.model.cuda_graph_impl == "local" and cfg.model.graphs_by_layer,
        off=lambda cfg: NO_GRAPHS,
        right_with=all_but("packs", "images", "adapters"),
        evidence="core/transformer/cuda_graphs.py: CudaGraphManager",
        does="Replays parts of each layer as CUDA graphs that Megatron Core captures.",
    ),
    Switch(
        name="the whole-step CUDA graph",
        is_on=lambda cfg: cfg.model.graphs_whole_iteration,
        off=lambda cfg: NO_GRAPHS,
        right_with=all_but("packs", "images", "adapters"),
        evidence="core/full_cuda_graph.py: StaticBufferLoader",
        does="Replays all forward and backward passes of a step as one CUDA graph.",
    ),
    Switch.of_settings(
        "CUDA graphs of the vision tower",
        {
            "model.vision_cuda_graph_impl": None,
            "model.vision_cuda_graph_scope": None,
            "model.max_vision_cuda_graph_seq_length": None,
        },
        on=("transformer_engine",),
        right_with=(),
        harms=(Harm(("images",), "an image with more patches than the graph holds ends the run"),),
        evidence="core/transformer/cuda_graphs.py: max_vision_cuda_graph_seq_length",
        does="Replays the vision tower's layers as CUDA graphs, padded to a fixed number of "
        "patches.",
    ),
    Switch.of_settings(
        "the optimizer's CUDA graph",
        {"+optimizer.optimizer_cuda_graph": None},
        right_with=(),
        evidence="core/optimizer/optimizer_cuda_graph.py: OptimizerCudaGraphWrapper",
        does="Replays the optimizer's step as a CUDA graph.",
    ),
    Switch.of_settings(
        "graphs of pairs of layers",
        {"+model.cuda_graph_pair_hybrid_layers": None},
        right_with=all_but("packs", "images", "adapters"),
        evidence=TRAINED,
        does="Captures a mixer and the router after it in one graph.",
    ),
    Switch.of_settings(
        "an earlier capture of graphs",
        {"+model.cuda_graph_warmup_steps": None},
        right_with=EVERY_TRAIT,
        evidence=TRAINED,
        does="Sets how many steps run before the graphs are captured.",
    ),
    always_right(
        "Transformer Engine's random streams",
        "rng.te_rng_tracker",
        does="Draws random numbers from generators that a CUDA graph can capture.",
    ),
]
