"""The arithmetic of compressed attention, and what it keeps for the backward pass."""

from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_deepseek.compressed_attention import HEAVY, LIGHT, NAME, RATIOS, settings_of
from perf_recipes_deepseek.sparse_attention.cost import INDEX_WIDTH, width_for
from perf_recipes_planner import Block, LayerCost, Saved, norm_and_residual_width, normed_input
from perf_recipes_preflight import Matmul

_UP = ("mla_up_proj",)
_QUERY_PASSES = 6
"""Reads and writes of the queries by their norm and by RoPE, in both passes."""
_COMPRESSOR_PASSES = 8


def window_block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    own, heads = settings_of(model), model.num_attention_heads
    query, rank = heads * own.v_head_dim, own.q_lora_rank or 0
    narrow = own.output_projection_groups * own.output_projection_lora_rank
    window, length = own.csa_window_size, model.seq_length
    # Bridge counts the norms, and a whole window also for the first tokens.
    reach = window * (2 - (window - 1) / length) if window < length else length
    counted_flops = 2 * (rank + own.v_head_dim) + 2 * query * (2 * window - reach)
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=model.hidden_size + rank + own.v_head_dim + heads,
        saved=(
            *normed_input(model, "linear_kv_proj", "attn_norm"),
            Saved(2 * rank + own.v_head_dim, "residual"),
            Saved(2 * query, "split", recomputed_by=_UP, offloaded_as=("core_attn",)),
            Saved(query + narrow, "split", offloaded_as=("attn_proj",)),
        ),
        streamed_width=norm_and_residual_width(model) + _QUERY_PASSES * query,
        kernels=70,
        attention_width=query,
        attention_window=window,
        gathered_width=0,  # A rank needs only the end of its neighbour's tokens.
        other_counted_flops=counted_flops,
    )


def light_block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """The indexer scores every earlier summary, and attention reads only those that it chose."""
    own, length, ratio = settings_of(model), model.seq_length, RATIOS[LIGHT]
    head, index_head = own.v_head_dim, own.dsa_indexer_head_dim or 0
    index_query = (own.dsa_indexer_n_heads or 0) * index_head
    top_k = min(own.dsa_indexer_topk or 0, length // ratio)
    chosen = top_k * (1 - top_k * ratio / (2 * length))
    attention_flops = 6 * chosen * model.num_attention_heads * 2 * head
    scoring_flops = 6 * length / ratio * index_query
    compressed = 4 * (head + index_head)  # Two values and two gates for each token.
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=(2 * ratio + 1) * (head + index_head),
        saved=(Saved(compressed + index_query + INDEX_WIDTH * top_k, "residual"),),
        streamed_width=_COMPRESSOR_PASSES * compressed + _QUERY_PASSES * index_query,
        kernels=90,
        attention_width=width_for(attention_flops + scoring_flops, model),
        gathered_width=(head + index_head) / ratio,
    )


def heavy_block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    head, ratio = settings_of(model).v_head_dim, RATIOS[HEAVY]
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=(ratio + 1) * head,
        saved=(Saved(2 * head, "residual"),),
        streamed_width=_COMPRESSOR_PASSES * 2 * head,
        kernels=30,
        attention_width=model.num_attention_heads * head / ratio,
        gathered_width=head / ratio,
    )


COSTS = [
    LayerCost(
        NAME,
        window_block,
        "compressed attention with {routing}",
        cheap_recompute=_UP,
        thorough_recompute=_UP,
    ),
    LayerCost(LIGHT, light_block, "4:1 compression"),
    LayerCost(HEAVY, heavy_block, "128:1 compression"),
]
