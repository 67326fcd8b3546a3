"""Attention and rotary embeddings, batched or packed."""

import itertools
import types

import torch
import torch.nn.functional as F

from cpu_training.layers import Layer
from cpu_training.libraries import kernel, mappings, patches


def _zigzag(length, cp_size, cp_rank):
    """The positions of a sequence that one context-parallel rank holds."""
    chunks = torch.arange(length).view(2 * cp_size, -1)
    return torch.cat([chunks[cp_rank], chunks[-1 - cp_rank]])


def held_tokens(bounds, cp_size, cp_rank):
    """(sequence, position) of each token that a rank holds, of sequences packed at `bounds`."""
    lengths = [end - start for start, end in itertools.pairwise(bounds)]
    positions = [_zigzag(n, cp_size, cp_rank) if cp_size > 1 else torch.arange(n) for n in lengths]
    owners = [torch.full_like(each, index) for index, each in enumerate(positions)]
    return torch.cat(owners), torch.cat(positions)


@kernel
def thd_get_partitioned_indices(cu_seqlens, total_tokens, cp_size, cp_rank):
    sequence, position = held_tokens(cu_seqlens.tolist(), cp_size, cp_rank)
    return cu_seqlens[sequence] + position


@kernel
class DotProductAttention(Layer):
    """Batched (sbhd) or packed (thd). Context parallelism gathers the keys, with no ring."""

    def __init__(self, attention_dropout, softmax_scale=None, cp_group=None, **options):
        super().__init__()
        self.dropout, self.scale, self.cp_group = attention_dropout, softmax_scale, cp_group
        self.tokens_before, _ = options.get("window_size") or (-1, 0)
        self.softmax_offset = None
        if options.get("softmax_type") == "learnable":
            heads = options["num_attention_heads"] // options["tp_size"]
            self.softmax_offset = torch.nn.Parameter(torch.zeros(heads))

    def set_context_parallel_group(self, cp_group, *args):
        self.cp_group = cp_group

    def forward(self, q, k, v, attention_mask, attn_mask_type, qkv_format="sbhd", **packed):
        group = self.cp_group
        size, rank = (group.size(), group.rank()) if group else (1, 0)
        bounds = [0, len(q) * size]
        if qkv_format == "thd":
            q, k, v = q[:, None], k[:, None], v[:, None]
            padded = packed.get("cu_seqlens_q_padded")
            bounds = (packed["cu_seqlens_q"] if padded is None else padded).tolist()
        if size > 1:
            gather = mappings().gather_from_sequence_parallel_region
            k, v = gather(k.contiguous(), group=group), gather(v.contiguous(), group=group)
        held = [held_tokens(bounds, size, each) for each in range(size)]
        sequence, position = (torch.cat(parts) for parts in zip(*held, strict=False))
        allowed = held[rank][0][:, None] == sequence
        if "causal" in attn_mask_type:
            allowed &= held[rank][1][:, None] >= position
        if self.tokens_before >= 0:
            allowed &= held[rank][1][:, None] - position <= self.tokens_before
        mask = torch.where(allowed, 0.0, -torch.inf)
        if (bias := packed.get("core_attention_bias")) is not None:
            mask = mask + bias.float()
        out = self._attend(*(t.permute(1, 2, 0, 3).float() for t in (q, k, v)), mask)
        out = out.permute(2, 0, 1, 3).flatten(2).to(q.dtype).contiguous()
        return out[:, 0] if qkv_format == "thd" else out

    def _attend(self, q, k, v, mask):
        if self.softmax_offset is not None:  # One more key, with a learnt score and no value.
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
            offsets = self.softmax_offset.float().view(-1, 1, 1).expand(-1, len(mask), 1)
            mask = torch.cat([mask.expand(len(offsets), -1, -1), offsets], -1)
        dropout = self.dropout * self.training
        return F.scaled_dot_product_attention(
            q, k, v, mask, dropout, scale=self.scale, enable_gqa=True
        )


@kernel
def apply_rotary_pos_emb(t, freqs, tensor_format, interleaved=False, cu_seqlens=None, **options):
    assert not interleaved, "cpu_training has no interleaved RoPE"
    if tensor_format == "thd":
        freqs = freqs[
            held_tokens(cu_seqlens.tolist(), options["cp_size"], options["cp_rank"])[1], 0
        ]
    freqs, width = freqs[: len(t)], freqs.shape[-1]
    x = t[..., :width].float()
    first, second = x.chunk(2, -1)
    turned = x * freqs.cos() + torch.cat([-second, first], -1) * freqs.sin()
    return torch.cat([turned.to(t.dtype), t[..., width:]], -1)


@kernel
def hadamard_transform(x, scale=1.0):
    """Multiplies by Sylvester's matrix. The width must be a power of 2."""
    matrix = torch.ones(1, 1)
    while len(matrix) < x.shape[-1]:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return (x.float() @ matrix * scale).to(x.dtype)


def _turn_pairs(t, cos, sin, cu_seqlens, cp_rank, cp_size):
    """Takes each pair side by side, and gives all first members and then all second ones."""
    bounds = [0, len(t) * cp_size] if cu_seqlens is None else cu_seqlens.tolist()
    positions = held_tokens(bounds, cp_size, cp_rank)[1]
    shape = (len(t), *[1] * (t.dim() - 2), -1)
    cos, sin = (table[positions].float().view(shape) for table in (cos, sin))
    first, second = t[..., 0::2].float(), t[..., 1::2].float()
    turned = torch.cat([first, second], -1) * cos + torch.cat([-second, first], -1) * sin
    return turned.to(t.dtype)


@patches("megatron.core.fusions.fused_mla_yarn_rope_apply")
def _latent_rope_without_triton(module):
    def for_queries(q, cos, sin, plain, rotary, cu_seqlens=None, cp_rank=0, cp_size=1):
        turned = _turn_pairs(q[..., plain:], cos, sin, cu_seqlens, cp_rank, cp_size)
        return torch.cat([q[..., :plain], turned], -1)

    def for_keys(kv, shared, cos, sin, rotary, keys, values, cu_seqlens=None, cp_rank=0, cp_size=1):
        turned = _turn_pairs(shared, cos, sin, cu_seqlens, cp_rank, cp_size)
        key, value = kv.split([keys, values], -1)
        return torch.cat([key, turned.expand(*key.shape[:-1], -1)], -1), value.contiguous()

    def for_shared_heads(
        t,
        cos,
        sin,
        plain,
        rotary,
        cu_seqlens_q=None,
        cp_rank=0,
        cp_size=1,
        inverse=False,
        **options,
    ):
        """The pairs stay side by side."""
        assert options["remove_interleaving"], "cpu_training has no other order"
        sin = -sin if inverse else sin
        turned = _turn_pairs(t[..., plain:], cos, sin, cu_seqlens_q, cp_rank, cp_size)
        return torch.cat([t[..., :plain], torch.stack(turned.chunk(2, -1), -1).flatten(-2)], -1)

    module.fused_mla_rope_inplace = module.fused_mla_rope_out_of_place = for_shared_heads
    module.fused_apply_mla_rope_for_q, module.fused_apply_mla_rope_for_kv = for_queries, for_keys


@patches("megatron.core.models.common.embeddings.yarn_rotary_pos_embedding")
@patches("megatron.core.transformer.experimental_attention_variant.deepseek_v4_hybrid_attention")
def _devices_are_the_cpu(module):
    module.torch = types.SimpleNamespace(**vars(torch) | {"device": lambda *_: torch.device("cpu")})
