"""The arithmetic of sparse attention and of its indexer, and what they keep for later."""

from collections.abc import Sequence

import attrs

from perf_recipes import Model
from perf_recipes_deepseek.latent_attention import cost as latent
from perf_recipes_deepseek.sparse_attention import INDEXER, NAME, settings_of
from perf_recipes_planner import Block, LayerCost, Saved
from perf_recipes_preflight import Matmul

INDEX_WIDTH = 2
"""An index of 32 bits takes the room of two BF16 values."""
_UP = ("mla_up_proj",)


def width_for(flops: float, model: Model) -> float:
    """Return the `attention_width` at which dense attention does these FLOPs in both passes."""
    return flops / (6 * model.seq_length)


def attention_block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """The queries absorb the keys' up projection, so all heads attend to the one latent vector."""
    sparse, heads = settings_of(model), model.num_attention_heads
    value = sparse.kv_lora_rank or 0
    key = value + sparse.qk_pos_emb_head_dim
    dense = latent.block(model, matmuls)
    query = heads * (sparse.qk_head_dim + sparse.qk_pos_emb_head_dim)
    return attrs.evolve(
        dense,
        saved=(
            *(saved for saved in dense.saved if saved.place == "residual"),
            Saved(query + heads * key, "split", recomputed_by=_UP, offloaded_as=("core_attn",)),
            Saved(heads * (value + sparse.v_head_dim), "split", offloaded_as=("attn_proj",)),
        ),
        attention_width=heads * (key + value) / 2,
        attention_window=sparse.dsa_indexer_topk,
        attends_sparsely=True,
        kv_width=0,
        head_exchange_width=0,
        gathered_width=key,
        replays_whole_chunk=True,
        other_counted_flops=2 * ((sparse.q_lora_rank or 0) + value),  # The two norms.
    )


def indexer_block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    """It scores every earlier token, and learns from attention's scores for those it chose."""
    sparse, length = settings_of(model), model.seq_length
    heads, width = sparse.dsa_indexer_n_heads or 0, sparse.dsa_indexer_head_dim or 0
    top_k = min(sparse.dsa_indexer_topk or 0, length)
    earlier_tokens = (length + 1) / 2
    chosen_tokens = top_k - top_k * (top_k - 1) / (2 * length)
    score_size = heads * (width + 1)
    flops = 2 * earlier_tokens * score_size
    learns = sparse.dsa_indexer_loss_coeff != 0
    if learns:
        taught = earlier_tokens if sparse.dsa_indexer_use_sparse_loss is False else chosen_tokens
        key = (sparse.kv_lora_rank or 0) + sparse.qk_pos_emb_head_dim
        flops += taught * (4 * score_size + 2 * model.num_attention_heads * key)
    # Its inputs get no gradient, and nor do its weights unless it learns.
    skipped_passes = 1 if learns else 2
    weights = sum(matmul.parameters for matmul in matmuls)
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=2 * width,
        saved=(Saved(heads * width + INDEX_WIDTH * top_k, "residual"),),
        streamed_width=6 * heads * width + 2 * earlier_tokens * INDEX_WIDTH,
        kernels=40,
        attention_width=width_for(flops, model),
        attends_sparsely=True,
        gathered_width=width,
        other_counted_flops=-2 * weights * skipped_passes / 3,
    )


COSTS = [
    LayerCost(
        NAME, attention_block, "sparse attention", cheap_recompute=_UP, thorough_recompute=_UP
    ),
    LayerCost(INDEXER, indexer_block, "an indexer"),
]
