"""How far a config lies from the measured runs, and so how wide its error band is."""

import math

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.constants import fitted
from perf_recipes_planner.cost.kinds import costs_of
from perf_recipes_planner.cost.memory import offloaded_share
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_preflight import architecture_of, unaccounted_keys

# How much each of these widens the band.
_DOUBT_OUTSIDE_COMPUTE = 1.0
_DOUBT_OF_EXPERTS = 0.5
_DOUBT_OF_A_TRAIT = 0.3


def traits_of(config: ConfigContainer) -> list[str]:
    """Return the traits of a config that widen the error band if no measured run has them."""
    model, cluster = config.model, config.cluster
    mixer = "experts" if model.has_experts else "dense layers"
    traits = {
        f"{cluster.gpu} with {mixer}": True,
        f"{config.mixed_precision.name} precision": True,
        **{
            (cost.trait or cost.name).format(beside=mixer): True
            for cost in costs_of(model)
            if cost.trait or cost.name in model.layer_kinds
        },
        f"the {model.dispatcher} dispatcher": model.has_experts,
        "real routing": (model.has_experts and not model.moe_router_force_load_balancing),
        "FSDP with experts": model.has_experts and config.ddp.use_megatron_fsdp,
        "full recompute of every layer": model.recompute_granularity == "full"
        and model.recompute_method == "uniform",
        "adapters beside experts": model.has_experts and config.peft,
        "ETP above 1": model.has_experts and (model.expert_tensor_parallel_size or 1) > 1,
        "CP above 2": model.context_parallel_size > 2,
        "CP above 16": model.context_parallel_size > 16,
        "TP across nodes": model.tensor_model_parallel_size > cluster.nvlink_domain,
        "sequences below 2,048 tokens": model.seq_length < 2048,
        "sequences above 8,192 tokens": model.seq_length > 8192,
        "sequences above 131,072 tokens": model.seq_length > 131_072,
        "more than 2,048 GPUs": cluster.num_gpus > 2048,
        "more than 8,192 GPUs": cluster.num_gpus > 8192,
        "a hidden size below 2,048": model.hidden_size < 2048,
        "weights sharded beyond TP": model.tensor_parallel_num_weight_shards,
        f"the {config.optimizer.optimizer} optimizer": config.optimizer.optimizer
        not in (None, "adam"),
        "an optimizer on the host": offloaded_share(config),
        "EFA": cluster.fabric == "efa",
        "RoCE": cluster.fabric == "roce",
        "NICs of another speed": cluster.nic_gbit_per_second
        not in (None, cluster.hardware.nic_gbit_per_second),
        "kernels other than Transformer Engine's": model.transformer_impl == "local",
    }
    return [trait for trait, applies in traits.items() if applies]


def uncalibrated_traits(config: ConfigContainer) -> list[str]:
    return [trait for trait in traits_of(config) if trait not in fitted()["covered"]]


def relative_doubt(config: ConfigContainer, time: StepTime, unmeasured_traits: int) -> float:
    """The error band, in units of that of a dense model that does nothing but compute.

    Matmuls run much alike everywhere. The host and the network differ from cluster to cluster.
    """
    share_outside_compute = 1 - (time.compute + time.bubble) / sum(time)
    doubt = 1 + _DOUBT_OUTSIDE_COMPUTE * share_outside_compute
    if config.model.has_experts:
        doubt += _DOUBT_OF_EXPERTS
    return doubt * math.sqrt(1 + _DOUBT_OF_A_TRAIT * unmeasured_traits)


def speed_band(config: ConfigContainer, time: StepTime, unmeasured: int, own_runs: int) -> float:
    """Return the speed's error band, after calibrating on `own_runs` of the cluster's runs."""
    bands = fitted()["bands"]
    if own_runs >= 3:
        unit = bands["three runs"]
    else:
        unit = bands["one run"] if own_runs else bands["no run"]
    return float(unit * relative_doubt(config, time, unmeasured))


def unaccounted_for(config: ConfigContainer) -> list[str]:
    """Return the parts of a config that the cost model ignores."""
    found = [*unaccounted_keys(config), *(f"+{key}" for key in config.passthrough)]
    found += config.model.not_imported
    if not architecture_of(config):
        found.insert(0, f"the architecture {config.model.hf_config.get('model_type')}")
    if config.model.moe_megakernel_backend:
        found.append("the experts' megakernel")
    if config.model.attention_backend in ("unfused", "local"):
        found.append("unfused attention")
    return found
