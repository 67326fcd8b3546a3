"""Transformer Engine's CUDA graphs, as layers that run eagerly under a graph's limits."""

import torch

from cpu_training.libraries import kernel


class _Graph:
    """It takes tensors of the captured shapes, and no argument that it was not captured with."""

    def __init__(self, layer, args, kwargs):
        self.layer, self.shapes, self.names = layer, _shapes(*args, *kwargs.values()), list(kwargs)

    def __call__(self, *args, **kwargs):
        kwargs = {name: kwargs[name] for name in self.names}
        given = _shapes(*args, *kwargs.values())
        assert given == self.shapes, f"a graph of {self.shapes} is replayed with {given}"
        from megatron.core.transformer import cuda_graphs

        cuda_graphs._set_capture_start()  # Only then does a layer stop where its graph ends.
        try:
            return getattr(self.layer, "_te_cuda_graph_capture", self.layer)(*args, **kwargs)
        finally:
            cuda_graphs._set_capture_end()

    def backward_dw(self):
        pass

    def reset(self):
        pass


def _shapes(*values):
    return [tuple(value.shape) for value in values if isinstance(value, torch.Tensor)]


@kernel
def make_graphed_callables(layers, sample_args, sample_kwargs=None, **options):
    """One graph for each layer and micro-batch, in the order in which the engine reads them."""
    batches, owners = len(sample_args) // len(layers), []
    if getattr(layers[0], "mixer", layers[0]).config.overlap_moe_expert_parallel_comm:
        owners = [layer for layer in layers for _ in range(batches)]
    else:
        for count in options.get("_num_layers_per_chunk") or [len(layers)]:
            owners += layers[:count] * batches
            layers = layers[count:]
    kwargs = sample_kwargs or [{}] * len(owners)
    return tuple(_Graph(*parts) for parts in zip(owners, sample_args, kwargs, strict=True))
