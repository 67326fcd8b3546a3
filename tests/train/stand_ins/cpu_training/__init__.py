"""Run Megatron Bridge's real training loop on a CPU.

These stand-ins lie below the engine. They replace three things that it imports, and neither read
nor change the job's config: CUDA by the CPU, NCCL by gloo, and Transformer Engine (TE) and the other
kernel libraries by plain PyTorch. Parameters keep their names, so Megatron's own wrappers,
checkpoints and converters run as they are.

They say nothing about speed, GPU memory, FP8 or FP4 numerics, or a kernel's own shape limits.
"""

import os
import sys
import types


def install():
    """Call this before anything imports `megatron`, as sitecustomize.py does."""
    os.environ.update(TORCH_COMPILE_DISABLE="1", TORCHDYNAMO_DISABLE="1", PYTORCH_JIT="0")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import peft  # noqa: F401  These two probe for the kernel libraries, so they go first.
    import transformers  # noqa: F401

    from cpu_training import (  # noqa: F401
        attention,
        delta_net,
        experts,
        functions,
        graphs,
        layers,
        mamba,
        operations,
        optimizer,
    )
    from cpu_training.collectives import nccl_is_gloo
    from cpu_training.device import cuda_is_cpu
    from cpu_training.libraries import KernelLibraries, Patches

    cuda_is_cpu()
    nccl_is_gloo()
    sys.meta_path[:0] = [KernelLibraries(), Patches()]
    # Bridge 0.6 imports this for an annotation. With its package, Core would save through that.
    sys.modules["nvidia_resiliency_ext.inprocess"] = types.SimpleNamespace(CallWrapper=object)
