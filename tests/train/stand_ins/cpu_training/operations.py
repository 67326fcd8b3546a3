"""The operations that Transformer Engine's op fuser runs an expert MLP with, unfused."""

import torch
import torch.nn.functional as F

from cpu_training.layers import Layer, by_token, grouped_linear
from cpu_training.libraries import KERNELS, kernel


@kernel
class Sequential(torch.nn.Sequential):
    """Each operation takes its share of the further inputs."""

    def forward(self, x, *inputs, **options):
        for operation in self:
            count = operation.num_extra_inputs
            x, inputs = operation(x, *inputs[:count]), inputs[count:]
        return x


class _GroupedLinear(Layer):
    """The engine gives it the parameters of the expert's own layer."""

    def __init__(self, num_groups, in_features, out_features, bias, scale_bias=False, **options):
        super().__init__()
        self.num_groups, self.has_bias, self.num_extra_inputs = num_groups, bias, 1 + scale_bias

    def forward(self, x, counts, scales=None):
        y = grouped_linear(self, x, counts)
        if not self.has_bias:
            return y
        bias = by_token([getattr(self, f"bias{i}") for i in range(self.num_groups)], counts)
        return y + (bias if scales is None else bias * scales[:, None]).to(y.dtype)


KERNELS["transformer_engine.pytorch.ops.GroupedLinear"] = _GroupedLinear


class _ScaledActivation(torch.nn.Module):
    num_extra_inputs = 1

    def __init__(self, glu_interleave_size=None, limit=7.0):
        super().__init__()
        self.block, self.limit = glu_interleave_size, limit

    def halves(self, x):
        blocks = x.unflatten(-1, (-1, 2, self.block or x.shape[-1] // 2))
        return (half.flatten(-2) for half in blocks.unbind(-2))

    def forward(self, x, scales):
        return (self.activate(x.float()) * scales[:, None]).to(x.dtype)


@kernel
class ScaledSwiGLU(_ScaledActivation):
    def activate(self, x):
        gate, linear = self.halves(x)
        return F.silu(gate) * linear


@kernel
class ScaledClampedQGeGLU(_ScaledActivation):
    def __init__(self, alpha=1.702, glu_linear_offset=1.0, **options):
        super().__init__(**options)
        self.alpha, self.offset = alpha, glu_linear_offset

    def activate(self, x):
        gate, linear = self.halves(x)
        gate, linear = gate.clamp(max=self.limit), linear.clamp(-self.limit, self.limit)
        return gate * torch.sigmoid(self.alpha * gate) * (linear + self.offset)


@kernel
class ScaledSReLU(_ScaledActivation):
    def activate(self, x):
        return F.relu(x).square()
