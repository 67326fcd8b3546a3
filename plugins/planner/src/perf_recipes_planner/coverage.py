"""Whether a config lies inside what the measured runs cover."""

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.calibration import fitted
from perf_recipes_planner.cost.kinds import costs_of
from perf_recipes_preflight import architecture_of, unaccounted_keys


def traits_of(config: ConfigContainer) -> list[str]:
    """What about a config could make an estimate wrong, if no measured run shares it."""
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
        "a vision tower": model.has_vision,
        f"the {model.dispatcher} dispatcher": model.has_experts,
        "real routing, which is slower than forced balance (by a third in one measurement)": (
            model.has_experts and not model.moe_router_force_load_balancing
        ),
        "FSDP with experts": model.has_experts and config.ddp.use_megatron_fsdp,
        "full recompute of every layer": model.recompute_granularity == "full"
        and model.recompute_method == "uniform",
        "adapters beside experts": model.has_experts and config.peft,
        "ETP above 1": model.has_experts and (model.expert_tensor_parallel_size or 1) > 1,
        "CP above 2": model.context_parallel_size > 2,
        "TP across nodes": model.tensor_model_parallel_size > cluster.nvlink_domain,
        "sequences outside 4,096 to 8,192 tokens": not 4096 <= model.seq_length <= 8192,
        "more than 2,048 GPUs": cluster.num_gpus > 2048,
        "a hidden size below 2,048": model.hidden_size < 2048,
        "weights sharded beyond TP": model.tensor_parallel_num_weight_shards,
        f"the {config.optimizer.optimizer} optimizer": config.optimizer.optimizer
        not in (None, "adam"),
        "EFA": cluster.fabric == "efa",
        "kernels other than Transformer Engine's": model.transformer_impl == "local",
    }
    return [trait for trait, applies in traits.items() if applies]


def uncalibrated_traits(config: ConfigContainer) -> list[str]:
    return [trait for trait in traits_of(config) if trait not in fitted()["covered"]]


def unaccounted_for(config: ConfigContainer) -> list[str]:
    """What the cost model is blind to."""
    found = [*unaccounted_keys(config), *(f"+{key}" for key in config.passthrough)]
    if not architecture_of(config):
        found.insert(0, f"the architecture {config.model.hf_config.get('model_type')}")
    if config.model.moe_megakernel_backend:
        found.append("the experts' megakernel")
    if config.model.attention_backend in ("unfused", "local"):
        found.append("unfused attention")
    return found
