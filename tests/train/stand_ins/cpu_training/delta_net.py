"""Gated delta net."""

import torch
import torch.nn.functional as F

from cpu_training.libraries import KERNELS, kernel


def _causal_convolution(x, weight, bias=None, activation=None, cu_seqlens=None, **options):
    assert cu_seqlens is None, "cpu_training has no packed gated delta net"
    padded = F.pad(x.float().mT, (weight.shape[-1] - 1, 0))
    bias = None if bias is None else bias.float()
    y = F.conv1d(padded, weight[:, None].float(), bias, groups=len(weight)).mT
    return (F.silu(y) if activation else y).to(x.dtype), None


KERNELS["fla.causal_conv1d"] = _causal_convolution


@kernel
def l2norm(x, eps=1e-6, **options):
    return (x.float() * torch.rsqrt(x.float().square().sum(-1, keepdim=True) + eps)).to(x.dtype)


@kernel
def chunk_gated_delta_rule(*tensors, **options):
    from megatron.core.ssm import gated_delta_net

    return gated_delta_net.torch_chunk_gated_delta_rule(*tensors, **options)
