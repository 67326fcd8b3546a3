"""Mamba-2."""

import torch
import torch.nn.functional as F

from cpu_training.libraries import KERNELS, kernel


class _GatedNorm(torch.nn.Module):
    def __init__(self, size, eps, group_size, norm_before_gate, device, dtype):
        super().__init__()
        self.eps, self.group_size = eps, group_size
        self.weight = torch.nn.Parameter(torch.ones(size, device=device, dtype=dtype))

    def forward(self, x):
        groups = x.float().unflatten(-1, (-1, self.group_size))
        normal = F.rms_norm(groups, [self.group_size], eps=self.eps).flatten(-2)
        return (normal * self.weight).to(x.dtype)


KERNELS["mamba_ssm.RMSNorm"] = _GatedNorm


@kernel
def mamba_split_conv1d_scan_combined(
    zxbcdt, conv_weight, conv_bias, dt_bias, A, D, headdim, ngroups, seq_idx=None, **options
):
    """The scan in its quadratic form, which suits short sequences."""
    if seq_idx is not None:  # Each sample of a pack starts with no state.
        lengths = seq_idx[0].unique_consecutive(return_counts=True)[1].tolist()
        weights = (conv_weight, conv_bias, dt_bias, A, D, headdim, ngroups)
        samples = zxbcdt.split(lengths, 1)
        return torch.cat([mamba_split_conv1d_scan_combined(s, *weights) for s in samples], 1)
    heads, length = len(A), zxbcdt.shape[1]
    inner, channels = heads * headdim, len(conv_weight)
    z, xbc, dt = zxbcdt.float().split([inner, channels, heads], -1)
    xbc = F.pad(xbc.mT, (conv_weight.shape[1] - 1, 0))
    xbc = F.silu(F.conv1d(xbc, conv_weight[:, None].float(), conv_bias.float(), groups=channels)).mT
    x, b, c = xbc.split([inner, (channels - inner) // 2, (channels - inner) // 2], -1)
    b, c = (t.unflatten(-1, (ngroups, -1)).repeat_interleave(heads // ngroups, 2) for t in (b, c))
    x, dt = x.unflatten(-1, (heads, headdim)), F.softplus(dt + dt_bias)
    total = (dt * A).cumsum(1).mT
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    decay = (total[..., None] - total[..., None, :]).masked_fill(future, -torch.inf).exp()
    weights = torch.einsum("bthn,bshn->bhts", c, b) * decay
    y = torch.einsum("bhts,bshp->bthp", weights, x * dt[..., None]) + x * D.view(heads, -1)
    return (y.flatten(2) * F.silu(z)).to(zxbcdt.dtype)
