"""NCCL is gloo."""

import functools

import torch
import torch.distributed as dist


def nccl_is_gloo():
    init, new_group, barrier = dist.init_process_group, dist.new_group, dist.barrier

    def on_gloo(function):
        def wrapper(*args, backend=None, pg_options=None, device_id=None, **kwargs):
            return function(*args, backend="gloo", **kwargs)

        return functools.wraps(function)(wrapper)

    dist.init_process_group, dist.new_group = on_gloo(init), on_gloo(new_group)
    dist.barrier = lambda *args, device_ids=None, **kwargs: barrier(*args, **kwargs)

    def all_to_all_single(
        output, tensor, output_split_sizes=None, input_split_sizes=None, **kwargs
    ):
        # Megatron turns the sizes into plain numbers only when they come from a GPU.
        sizes = [
            s if s is None else list(map(int, s)) for s in (output_split_sizes, input_split_sizes)
        ]
        return all_to_all(output, tensor, *sizes, **kwargs)

    all_to_all, dist.all_to_all_single = dist.all_to_all_single, all_to_all_single

    def all_gather_into_tensor(output, tensor, group=None, async_op=False):
        # Gloo gives all tensors of a coalesced gather one type, where NCCL keeps each one's own.
        if group in dist.distributed_c10d._world.pg_coalesce_state:
            output, tensor = output.view(torch.uint8), tensor.view(torch.uint8)
        return all_gather(output, tensor, group, async_op)

    all_gather, dist.all_gather_into_tensor = dist.all_gather_into_tensor, all_gather_into_tensor
