"""Latent attention's arithmetic, and what it keeps for the backward pass."""

from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_deepseek.latent_attention import NAME, settings_of
from perf_recipes_planner import Block, LayerCost, Saved, norm_and_residual_width, normed_input
from perf_recipes_preflight import Matmul

_UP = ("mla_up_proj",)


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    latent, heads = settings_of(model), model.num_attention_heads
    ranks = (latent.q_lora_rank or 0) + (latent.kv_lora_rank or 0)
    # In training, every head gets whole keys and values.
    query = key = heads * (latent.qk_head_dim + latent.qk_pos_emb_head_dim)
    value = heads * latent.v_head_dim
    # Unfused, RoPE splits and joins the heads in several more passes.
    rope_passes = 4 if model.apply_rope_fusion else 10
    return Block(
        kind="attn",
        matmuls=matmuls,
        other_parameters=model.hidden_size + ranks,
        saved=(
            *normed_input(model, "linear_kv_down_proj", "attn_norm"),
            Saved(ranks + latent.qk_pos_emb_head_dim, "residual"),
            Saved(ranks, "residual", feeds="linear_kv_up_proj", recomputed_by=_UP),
            Saved(query + key + value, "split", recomputed_by=_UP, offloaded_as=("core_attn",)),
            Saved(value, "split", offloaded_as=("attn_proj",)),
        ),
        streamed_width=norm_and_residual_width(model) + rope_passes * (key + value),
        kernels=60,
        attention_width=(query + value) / 2,
        has_rope=True,
        kv_width=key + value,
        head_exchange_width=2 * (key + value) if model.cp_comm_type == "a2a" else 0,
    )


COST = LayerCost(NAME, block, "latent attention", cheap_recompute=_UP, thorough_recompute=_UP)
