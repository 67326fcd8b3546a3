"""Merging LoRA's adapters into the weights that they adapt.

This works on the engine's own layout of each weight. Its converter merges after the weights have
taken Hugging Face's layout, and gets that wrong for some architectures.
"""

from typing import Any


def merge_adapters(chunks: list[Any]) -> None:
    """Merge in place. The adapters are left at zero, so the model computes what it did before."""
    import torch

    modules = [module for chunk in chunks for module in chunk.modules()]
    with torch.no_grad():
        for module in modules:
            if hasattr(module, "to_wrap") and hasattr(module, "adapter"):
                _merge(module.to_wrap, module.adapter)


def _merge(layer: Any, adapter: Any) -> None:
    experts = [
        getattr(layer, f"weight{number}") for number in range(getattr(layer, "num_gemms", 0))
    ]
    weights = experts or [layer.weight]
    down, up = adapter.linear_in.weight.float(), adapter.linear_out.weight.float()
    # TP splits the rows of an adapter's halves even where it splits no such side of the weight.
    down = _with_rows(down, up.shape[-1])
    up = _with_rows(up, len(weights[0]))
    change = adapter.alpha / adapter.dim * up @ down
    for number, weight in enumerate(weights):  # Experts share one adapter, or have one each.
        weight.copy_(weight.float() + (change if change.dim() == 2 else change[number]))
    adapter.linear_out.weight.zero_()


def _with_rows(part: Any, rows: int) -> Any:
    """Return an adapter's matrix with all of its rows, gathering them if TP has split them."""
    import torch
    from megatron.core import parallel_state

    if part.shape[-2] == rows:
        return part
    group = parallel_state.get_tensor_model_parallel_group()
    parts = [torch.empty_like(part) for _ in range(group.size())]
    torch.distributed.all_gather(parts, part.contiguous(), group=group)
    return torch.cat(parts, -2)
