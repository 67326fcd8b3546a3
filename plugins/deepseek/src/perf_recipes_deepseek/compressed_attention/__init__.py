"""Compressed attention: a short window, and beyond it summaries of runs of tokens.

All heads share one vector as key and value, and the output is projected in groups. Every layer has
the window. Light compression adds the summaries of 4 tokens that an indexer chooses, and heavy
compression all summaries of 128 tokens.
"""

from typing import Any, Literal, cast

from perf_recipes import Count, LayerKind, Model, Natural
from perf_recipes_deepseek import latent_attention, sparse_attention

NAME, LIGHT, HEAVY = "compressed_attention", "light_compression", "heavy_compression"
RATIOS = {LIGHT: 4, HEAVY: 128}


class CompressedAttention:
    csa_compress_ratios: list[Natural] | None = None
    """For each layer, the tokens in one summary: 4, 128, or 0 for the window alone."""
    csa_window_size: Count = 128
    csa_compress_rotary_base: float | None = None
    output_projection_groups: Count = 8
    output_projection_lora_rank: Count = 1024
    attention_cp_layout: Literal["zigzag", "contiguous"] | None = None
    linear_cp_layout: Literal["zigzag", "contiguous"] | None = None


class _NoSettings:
    """A compression has those of its attention."""


class _Settings(
    CompressedAttention,
    sparse_attention.SparseAttention,
    sparse_attention.Indexer,
    latent_attention.LatentAttention,
):
    """The fields that the rules and the costs read."""


def settings_of(model: Model) -> _Settings:
    return cast(_Settings, model)


def _compression(name: str, hf_keys: dict[str, str]) -> LayerKind:
    def places(model: Any) -> list[bool]:
        ratios = (model.csa_compress_ratios or [])[: model.num_layers]
        return [ratio == RATIOS[name] for ratio in ratios]

    return LayerKind(
        name,
        _NoSettings,
        describe=lambda model: f"{RATIOS[name]}:1 compression in {sum(places(model))} layers",
        hf_keys=hf_keys,
        places=places,
        in_prediction_layers=False,
    )


KINDS = [
    LayerKind(
        NAME,
        CompressedAttention,
        describe=lambda model: f"compressed attention with a window of {model.csa_window_size}",
        hf_keys={
            "head_dim": "v_head_dim",
            "q_lora_rank": "q_lora_rank",
            "qk_rope_head_dim": "qk_pos_emb_head_dim",
            "compress_ratios": "csa_compress_ratios",
            "compress_rope_theta": "csa_compress_rotary_base",
            "sliding_window": "csa_window_size",
            "o_groups": "output_projection_groups",
            "o_lora_rank": "output_projection_lora_rank",
        },
        read_hf=lambda values: {"multi_latent_attention": True, "qk_layernorm": True},
        derived_by_engine=("csa_compress_ratios",),
        places=lambda model: [bool(model.csa_compress_ratios)],
        replaces=latent_attention.NAME,
    ),
    _compression(
        LIGHT,
        {
            "index_n_heads": "dsa_indexer_n_heads",
            "index_head_dim": "dsa_indexer_head_dim",
            "index_topk": "dsa_indexer_topk",
        },
    ),
    _compression(HEAVY, {}),
]
