"""Megatron's own unfused code does the work of TE's fused expert kernels."""

import importlib

import torch

from cpu_training.libraries import KERNELS, kernel


def _moe():
    return importlib.import_module("megatron.core.transformer.moe.moe_utils")


@kernel
def moe_permute_with_probs(tokens, probs, routing_map, num_out_tokens):
    return _moe().permute(tokens, routing_map, probs, num_out_tokens)[:3]


@kernel
def moe_unpermute(tokens, indices, merging_probs, restore_shape, pad_offsets=None):
    assert merging_probs is None
    assert pad_offsets is None
    return _moe().unpermute(tokens, indices, restore_shape)


@kernel
def moe_sort_chunks_by_index_with_probs(tokens, probs, sizes, order):
    return _moe().sort_chunks_by_idxs(tokens, sizes, order, probs)


@kernel
def moe_sort_chunks_by_index(tokens, sizes, order):
    return _moe().sort_chunks_by_idxs(tokens, sizes, order)[0]


@kernel
def fused_topk_with_score_function(**options):
    return _moe().topk_routing_with_score_function(**options)


@kernel
def fused_compute_score_for_moe_aux_loss(**options):
    return _moe().compute_routing_scores_for_aux_loss(**options)


@kernel
def fused_moe_aux_loss(coeff, **options):
    return _moe().switch_load_balancing_loss_func(moe_aux_loss_coeff=coeff, **options)


KERNELS["moe_permute_and_pad_with_probs"] = None


@kernel
class Fp8Padding(torch.nn.Module):
    """Nothing is quantized here, so no expert's tokens need aligning."""

    def __init__(self, *args, **kwargs):
        super().__init__()

    def forward(self, tokens, counts):
        return tokens, counts


@kernel
class Fp8Unpadding(Fp8Padding):
    def forward(self, tokens, counts):
        return tokens
