"""How far a config lies from the measured runs, and so how wide its error band is."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.blocks import BF16_BYTES
from perf_recipes_planner.cost.constants import fitted
from perf_recipes_planner.cost.kernels import is_deterministic, loops_over_packs
from perf_recipes_planner.cost.kinds import costs_of
from perf_recipes_planner.cost.memory import offloaded_share
from perf_recipes_planner.cost.stack import Stack
from perf_recipes_planner.cost.step_time import StepTime
from perf_recipes_preflight import architecture_of, release_of, unaccounted_keys

ENOUGH_SOURCES = 2
"""With one source, the fit cannot tell a trait from that source's cluster and container."""
_WIDEST_BAND = 0.9
"""A band of 100% would reach down to no speed at all."""
_HOST_BOUND_SHARE = 0.12
"""Below this share of a step, no shipped recipe is estimated slower in FP8 than in BF16."""


class ClusterSupport(NamedTuple):
    """What a cluster's own runs show about one config. By default there are none."""

    doubt_left: float = 1
    """The spread of its error once they are learnt from, over its spread before."""
    traits: Collection[str] = ()
    """The traits that they have measured."""
    misfit: float = 0
    """The logarithm of the factor by which their own calibration misses them."""


def traits_of(config: ConfigContainer) -> list[str]:
    """Return the traits of a config that widen the error band unless enough sources have them."""
    model, cluster = config.model, config.cluster
    mixer = "experts" if model.has_experts else "dense layers"
    routing = "forced balance" if model.moe_router_force_load_balancing else "real routing"
    has_packs_with_cp = config.dataset.enable_offline_packing and model.context_parallel_size > 1
    traits = {
        f"{cluster.gpu} with {mixer}": True,
        f"{config.mixed_precision.name} on {cluster.gpu}": True,
        **{
            (cost.trait or cost.name).format(beside=mixer, routing=routing): True
            for cost in costs_of(model)
            if cost.trait or cost.name in model.layer_kinds
        },
        f"the {model.dispatcher} dispatcher": model.has_experts,
        "real routing": (model.has_experts and not model.moe_router_force_load_balancing),
        "FSDP with experts": model.has_experts and config.ddp.use_megatron_fsdp,
        "full recompute of every layer": model.recompute_granularity == "full"
        and model.recompute_method == "uniform",
        "fine-tuning without CUDA graphs": is_eager_fine_tuning(config),
        "packs with CP": has_packs_with_cp and not model.graphs_whole_iteration,
        "packs with all-to-all CP": has_packs_with_cp and model.cp_comm_type == "a2a",
        "deterministic mode": is_deterministic(config),
        "adapters beside experts": model.has_experts and config.peft,
        "ETP above 1": model.has_experts and (model.expert_tensor_parallel_size or 1) > 1,
        "CP above 2": model.context_parallel_size > 2,
        "CP above 16": model.context_parallel_size > 16,
        f"PP above 16 with {mixer}": model.pipeline_model_parallel_size > 16,
        "PP above 32": model.pipeline_model_parallel_size > 32,
        "EP above 64": model.expert_model_parallel_size > 64,
        "TP above 8": model.tensor_model_parallel_size > 8,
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


def is_eager_fine_tuning(config: ConfigContainer) -> bool:
    """Whether it fine-tunes without CUDA graphs, where the host mostly sets the speed."""
    return config.task != "pretrain" and config.model.cuda_graph_impl == "none"


def thin_traits(config: ConfigContainer) -> dict[str, int]:
    """Return the traits that too few independent sources have measured, with their number."""
    counts = {trait: fitted()["sources"].get(trait, 0) for trait in traits_of(config)}
    return {trait: count for trait, count in counts.items() if count < ENOUGH_SOURCES}


def doubts(config: ConfigContainer, time: StepTime, sources: Iterable[int]) -> dict[str, float]:
    """Return how much a config has of each cause of error, given its traits' numbers of sources.

    Matmuls run much alike everywhere. The host and the network differ from cluster to cluster.
    """
    return {
        "any run": 1.0,
        "host": time.host / sum(time),
        "network": (time.communication / sum(time)) ** 2,
        "experts": float(config.model.has_experts),
        "fine-tuning": float(is_eager_fine_tuning(config)),
        "deep pipeline": float(config.model.pipeline_model_parallel_size > 8),
        "few sources": _lack_of_sources(sources),
    }


def _lack_of_sources(sources: Iterable[int]) -> float:
    return sum(1 / (1 + count) for count in sources if count < ENOUGH_SOURCES)


def log_band(causes: Mapping[str, float], sizes: Mapping[str, float]) -> float:
    """Return the band in logarithms. The causes are independent, so their squares add up."""
    return math.sqrt(sum(amount * sizes[name] ** 2 for name, amount in causes.items()))


def untouched_band(
    sources: Mapping[str, int], support: ClusterSupport, sizes: Mapping[str, float]
) -> float:
    """Return the part of a band that is for thin traits which none of the cluster's runs had."""
    counts = (count for trait, count in sources.items() if trait not in support.traits)
    return log_band({"few sources": _lack_of_sources(counts)}, sizes)


def calibrated_band(
    whole: float, untouched: float, support: ClusterSupport, widening: float
) -> float:
    """Return what a cluster's runs leave of a band in logarithms, as a share of the speed."""
    left = min(1, support.doubt_left * widening)
    narrowed = math.sqrt(untouched**2 + (whole**2 - untouched**2) * left**2)
    return min(_WIDEST_BAND, math.expm1(max(narrowed, support.misfit)))


def speed_band(
    config: ConfigContainer, time: StepTime, support: ClusterSupport
) -> tuple[float, float]:
    """Return how much slower and how much faster a run may be, as shares of its estimate."""
    thin, sizes = thin_traits(config), fitted()["band"]
    usual = log_band(doubts(config, time, thin.values()), sizes)

    def on_side(side: str) -> float:
        whole, untouched = usual, untouched_band(thin, support, sizes)
        for trait, miss in _misses(thin).items():
            if side in _sides_of(miss):
                whole = max(whole, size := math.log1p(miss["nine_in_ten"]))
                untouched = untouched if trait in support.traits else max(untouched, size)
        return calibrated_band(whole, untouched, support, fitted()["calibrated_band"])

    return on_side("slow"), on_side("fast")


def _sides_of(miss: Mapping[str, float]) -> list[str]:
    """Return on which sides of their estimates a trait's runs were."""
    return ["slow"] * (miss["highest"] > 0) + ["fast"] * (miss["lowest"] < 0)


def nine_in_ten(sizes: Sequence[float]) -> float:
    """Return the size that nine in ten of these stay within."""
    return sorted(sizes)[math.ceil(0.9 * len(sizes)) - 1]


def _misses(traits: Iterable[str]) -> dict[str, dict[str, float]]:
    """Return the errors of those traits whose runs the usual band did not hold."""
    return {trait: fitted()["misses"][trait] for trait in traits if trait in fitted()["misses"]}


def remarks_on(
    config: ConfigContainer, stack: Stack, time: StepTime, support: ClusterSupport
) -> list[str]:
    """Return sentences on what may surprise in an estimate of this config."""
    remarks, precision = [], config.mixed_precision
    is_host_bound, release = time.host >= _HOST_BOUND_SHARE * sum(time), release_of(config)
    if misses := _misses(trait for trait in traits_of(config) if trait not in support.traits):
        trait = max(misses, key=lambda name: misses[name]["nine_in_ten"])
        sides = _sides_of(misses[trait])
        one_side = f"That widens only the {sides[0]} end of the range. " if len(sides) == 1 else ""
        remarks.append(
            f"With their source left out of the fit, estimates with {trait} missed by "
            f"{misses[trait]['lowest']:+.0%} to {misses[trait]['highest']:+.0%}, where + is too "
            f"fast. {one_side}Measure before you rely on this one."
        )
    if unmeasured := sorted(config.model.kinds - fitted()["peaks_by_kind"].keys()):
        kinds = ", ".join(kind.replace("_", " ") for kind in unmeasured)
        remarks.append(
            f"The memory's band may not hold, since no run has measured it with {kinds}."
        )
    if is_host_bound and not release.loops_over_packs and loops_over_packs(config, stack):
        remarks.append(
            "This counts the host's loops over the samples of a pack, for all-to-all CP or unfused "
            f"RoPE, as measured with Bridge 0.6. Bridge {release.name} has no such loops, but is "
            "unmeasured here, so the estimate may be far too slow."
        )
    if is_host_bound and (precision.fp8 or precision.fp4):
        remarks.append(
            f"The GPU often waits for the host, and {precision.name} gives the host more kernels "
            "to launch, so BF16 may be faster. Together AI measured a 235B model with experts on "
            "B200 25% slower in MXFP8 than in BF16."
        )
    if config.model.has_vision:
        size = "" if config.model.vision_pooled_tokens else " of 256 x 256 pixels"
        remarks.append(
            f"This assumes one image{size} in each sample. More of them, or more patches, take "
            "more time and memory."
        )
    if stack.mask_bytes:
        model = config.model
        heads = model.num_attention_heads / model.tensor_model_parallel_size
        scores = config.train.micro_batch_size * heads * model.seq_length**2
        remarks.append(
            "The memory holds only if cuDNN has a kernel for this attention mask. Unfused "
            f"attention needs at least {scores * BF16_BYTES / 2**30:,.1f} GiB more for each layer "
            "that keeps its activations, so try it first with `launch --rehearse`."
        )
    return remarks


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
