"""Random streams, recompute, the loss and bare matrix products."""

import contextlib
import functools

import torch

from cpu_training.libraries import KERNELS, kernel


@kernel
class CudaRNGStatesTracker:
    """TE's named random streams, for `rng.te_rng_tracker`."""

    def reset(self):
        self.states_ = {}

    def get_states(self):
        return dict(self.states_)

    def set_states(self, states):
        self.states_ = states

    def add(self, name, seed):
        self.states_[name] = torch.Generator().manual_seed(seed)

    @contextlib.contextmanager
    def fork(self, name="model-parallel-rng"):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.states_[name].get_state())
            yield
            self.states_[name] = torch.Generator().set_state(torch.get_rng_state())


@kernel
def checkpoint(
    function, *args, distribute_saved_activations, get_rng_state_tracker, tp_group, **kw
):
    from megatron.core import tensor_parallel

    return tensor_parallel.checkpoint(
        functools.partial(function, **kw), distribute_saved_activations, *args
    )


@kernel
class _SplitAlongDim:
    apply = staticmethod(lambda tensor, dim, sizes: tensor.split(sizes, dim))


@kernel
def parallel_cross_entropy(logits, labels, *more, **options):
    from megatron.core.tensor_parallel import vocab_parallel_cross_entropy

    return vocab_parallel_cross_entropy(logits.clone(), labels)


@kernel
def general_gemm(a, b, out_dtype=None, layout="TN", out=None, bias=None, accumulate=False, **_):
    """cuBLAS's column-major A x B."""
    left, right = (t.float().flatten(0, -2) for t in (b, a))
    left, right = left.T if layout[1] == "T" else left, right.T if layout[0] == "T" else right
    if accumulate and bias is None and out.dtype == torch.float32:
        return out.addmm_(left, right), None, None, None
    result = left @ right
    result = result if bias is None else result + bias
    if out is not None:
        result = out.add_(result) if accumulate else out.copy_(result)
    return result.to(out_dtype or a.dtype), None, None, None


@kernel
def wgrad_gemm_accum_fp32(x, grad_output, main_grad):
    general_gemm(x, grad_output, layout="NT", out=main_grad, accumulate=True)


KERNELS["wgrad_gemm_accum_fp16"] = wgrad_gemm_accum_fp32
KERNELS["get_dummy_wgrad"] = lambda shape, dtype, zero=False: torch.zeros(shape, dtype=dtype)
