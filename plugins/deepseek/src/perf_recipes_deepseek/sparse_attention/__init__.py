"""Sparse attention: latent attention to only the tokens that a small indexer scores highest.

The indexer is a kind of its own, since a layer can reuse the choice of an earlier one.
"""

from typing import Any, Literal, cast

from perf_recipes import Count, LayerKind, Model, Natural
from perf_recipes_deepseek import latent_attention

NAME, INDEXER = "sparse_attention", "indexer"
INDEXER_LOSS = {"model.dsa_indexer_loss_coeff": 0.01, "model.dsa_indexer_use_sparse_loss": True}
"""The loss with which NVIDIA's recipes for DeepSeek V4 teach the indexer."""


class SparseAttention:
    dsa_indexer_topk: Count | None = None
    """How many tokens each query attends to."""
    dsa_kernel_backend: Literal["none", "tilelang", "cudnn"] | None = None
    """`none` is plain PyTorch, which keeps a score for each pair of tokens."""


class Indexer:
    dsa_indexer_n_heads: Count | None = None
    dsa_indexer_head_dim: Count | None = None
    dsa_indexer_topk_freq: Count = 1
    """Every Nth layer has an indexer. Those between reuse its choice."""
    dsa_indexer_skip_topk_offset: Natural = 0
    """How many layers at the start all have an indexer."""
    dsa_indexer_loss_coeff: float | None = None
    """The weight of the loss that teaches the indexer. With 0, it does not learn. Null leaves
    Bridge's: 0.001 for GLM-5, and 0 for DeepSeek V4."""
    dsa_indexer_use_sparse_loss: bool | None = None
    """Whether that loss covers only the chosen tokens."""


class _Settings(SparseAttention, Indexer, latent_attention.LatentAttention):
    """The fields that the rules and the costs read."""


def settings_of(model: Model) -> _Settings:
    return cast(_Settings, model)


def has_indexer(layers: int, every: int, offset: int) -> list[bool]:
    """Return whether each layer has an indexer of its own."""
    return [max(number - max(offset, 1), 0) % every == 0 for number in range(1, layers + 1)]


def _is_sparse(model: Any) -> bool:
    """Compressed attention has these fields too, for an indexer of its own."""
    return bool(model.dsa_indexer_topk) and not model.csa_compress_ratios


def _indexer_places(model: Any) -> list[bool]:
    if not _is_sparse(model):
        return []
    every, offset = model.dsa_indexer_topk_freq, model.dsa_indexer_skip_topk_offset
    return has_indexer(model.num_layers, every, offset)


def _describe_indexer(model: Any) -> str:
    return f"an indexer in {sum(_indexer_places(model))} layers"


KINDS = [
    LayerKind(
        NAME,
        SparseAttention,
        describe=lambda model: f"sparse latent attention (top-{model.dsa_indexer_topk})",
        hf_keys={**latent_attention.KIND.hf_keys, "index_topk": "dsa_indexer_topk"},
        places=lambda model: [_is_sparse(model)],
        replaces=latent_attention.NAME,
        needs_previous_layer=lambda model: [not own for own in _indexer_places(model)],
    ),
    LayerKind(
        INDEXER,
        Indexer,
        describe=_describe_indexer,
        hf_keys={
            "index_n_heads": "dsa_indexer_n_heads",
            "index_head_dim": "dsa_indexer_head_dim",
            "index_topk_freq": "dsa_indexer_topk_freq",
            "index_skip_topk_offset": "dsa_indexer_skip_topk_offset",
        },
        places=_indexer_places,
        in_prediction_layers=True,
    ),
]
