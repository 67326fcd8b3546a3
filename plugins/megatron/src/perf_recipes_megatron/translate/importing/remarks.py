"""What `import` says about a run that `check` passes, since Megatron Bridge would start it."""

from collections.abc import Iterator, Mapping
from typing import Any

from perf_recipes import ConfigContainer

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"


def refusals_of_megatron_lm(
    given: Mapping[str, Any], environment: Mapping[str, str], config: ConfigContainer
) -> Iterator[str]:
    """Yield why Megatron-LM's `validate_args` would refuse a command."""
    model = config.model
    if given.get("tp_comm_overlap") and not model.sequence_parallel:
        yield (
            "Megatron-LM refuses --tp-comm-overlap without --sequence-parallel and TP above 1. "
            "Megatron Bridge runs without the overlap"
        )
    is_exempt = config.cluster.hardware.is_blackwell_or_later or any(
        given.get(name)
        for name in ("use_megatron_fsdp", "use_torch_fsdp2", "overlap_moe_expert_parallel_comm")
    )
    splits_layers = model.tensor_model_parallel_size * model.context_parallel_size > 1
    if splits_layers and not is_exempt and environment.get(_CONNECTIONS) != "1":
        yield (
            f"Megatron-LM refuses TP or CP on this GPU without {_CONNECTIONS}=1, which this file "
            "does not export"
        )
    if given.get("checkpoint_activations"):
        yield (
            "today's Megatron-LM refuses --checkpoint-activations. It is read as older ones read "
            "it: full recompute"
        )


def remarks_on_speed(config: ConfigContainer) -> Iterator[str]:
    """Yield what the run's tensor parallelism lacks that tuned recipes have."""
    model = config.model
    tp = model.tensor_model_parallel_size
    if tp == 1:
        return
    if not (model.sequence_parallel or model.forces_sequence_parallel):
        yield (
            f"TP={tp} runs without sequence parallelism, which saves memory and lets its "
            "collectives overlap. Compare `estimate` with model.sequence_parallel=true "
            "comm_overlap.tp_comm_overlap=true"
        )
    elif not config.comm_overlap.tp_comm_overlap:
        yield (
            f"TP={tp} does not overlap its collectives. Compare `estimate` with "
            "comm_overlap.tp_comm_overlap=true"
        )
