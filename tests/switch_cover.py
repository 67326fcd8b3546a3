"""Every recipe in every way that it can run, reduced to a few tiny jobs that hold every pair.

A config's features are its speed switches, its kinds of layer, its task and its release.
"""

import functools
import itertools
from typing import NamedTuple

from perf_recipes import ConfigContainer, Model, registry, tuning
from perf_recipes_preflight import (
    RELEASES,
    TRAINED,
    as_settings,
    balanced_split,
    check,
    for_engine,
    for_task,
    for_training,
    known_switches,
    settle,
    turn_off,
    with_weights,
)
from tiny_models import TINY_MODELS

TASKS = ("benchmark", "pretrain", "sft", "lora")
SWITCHES = {switch.name: switch for switch in known_switches(ConfigContainer())}
GPU_ONLY = {name: s.evidence for name, s in SWITCHES.items() if s.evidence != TRAINED} | {
    "a quantized precision": "core/fp8_utils.py: get_fp8_context",
    "packs in compressed attention": (
        "core/transformer/experimental_attention_variant/csa_utils/cp_utils.py: Packed DSv4"
    ),
    "Muon": "core/optimizer/emerging_optimizers.py: TensorParallelMuon",
}
"""What no stand-in can run, with its place in the engine's source."""
_TINY_OF = {
    "llama": "llama", "qwen3_next": "qwen3_next", "qwen3_vl": "qwen3_vl_moe", "qwen35": "qwen3_5_moe",
    "qwen3": "qwen3_moe", "nemotronh": "nemotron_h", "nemotron_3_super": "nemotron_3_latent",
    "nemotron_3_ultra": "nemotron_3_latent", "nemotron_3": "nemotron_3", "deepseek_v4": "deepseek_v4", "glm5": "glm_moe_dsa",
    "deepseek": "deepseek_v3",
    "kimi": "kimi_k2", "gpt_oss": "gpt_oss",
}  # fmt: skip


class Case(NamedTuple):
    recipe: str
    task: str
    release: str

    def __str__(self):
        return "-".join(self)

    @property
    def tiny_name(self):
        return next(name for start, name in _TINY_OF.items() if self.recipe.startswith(start))

    def config(self):
        """As the command line makes it."""
        return for_engine(_for_task(self.recipe, self.task), self.release)


@functools.lru_cache(1)  # The releases of a case come one after the other.
def _for_task(recipe, task):
    config = registry.get(recipe)
    if task == "benchmark":
        return config
    config = for_task(config, task)
    return for_training(config if task == "pretrain" else with_weights(config, "/weights"), "/data")


def features(config, case):
    model = config.model
    further = {
        "a quantized precision": config.mixed_precision.name != "bf16",
        "Muon": config.optimizer.optimizer,
        "multi-token prediction": model.mtp_num_layers,
        "a vision tower": model.has_vision,
        "latent experts": model.moe_latent_size,
        "packs in compressed attention" if model.csa_compress_ratios else "packs": (
            config.dataset.enable_offline_packing
        ),
        f"{case.task} of {config.task}" if case.task == "benchmark" else case.task: True,
        case.release: True,
    }
    on = {name for name, switch in SWITCHES.items() if switch.is_on(config)}
    if "mock packs of one sequence" in on:  # Its graphs work only with those, on a GPU.
        on.discard("CUDA graphs of attention")
    return frozenset({*on, *model.kinds, *filter(further.get, further)})


def pairs(found):
    """Those that a CPU can train."""
    return set(itertools.combinations(sorted(found - GPU_ONLY.keys()), 2))


def shrunk(case):
    """The case with a tiny model, on the fewest ranks that its switches need."""
    config = case.config()
    for name in GPU_ONLY.keys() & SWITCHES.keys():
        turn_off(config, SWITCHES[name])
    config.cluster.gpu, config.mixed_precision = "h100", "bf16"
    config.update(
        dict.fromkeys(f"optimizer.{n}" for n in ("optimizer", "muon_nesterov", "muon_tp_mode"))
    )
    config.optimizer.use_distributed_optimizer = True
    model, overlap = config.model, config.comm_overlap
    if model.csa_compress_ratios and config.dataset.enable_offline_packing:
        config.dataset.enable_offline_packing = False
    tiny = registry.from_hf(TINY_MODELS[case.tiny_name]).model
    for name, value in tiny.to_dict().items():
        if name in _shape_fields(tiny):
            setattr(model, name, value)
    model.seq_length = 256 if model.has_vision else 128
    model.recompute_num_layers = model.recompute_num_layers and 1
    tp = 2 if model.sequence_parallel else 1
    pp = 2 if overlap.defer_embedding_wgrad_compute or overlap.overlap_p2p_comm else 1
    vp = 2 if overlap.overlap_p2p_comm else None
    stage = 2 if tp == 2 or pp == 1 or model.has_experts else 1
    tuning.set_layout(
        config, global_batch=4, tp=tp, pp=pp, vp=vp, ep=stage if model.has_experts else 1
    )
    config.update(as_settings({"num_gpus": stage * pp, **balanced_split(model, pp, vp)}))
    settle(config)
    return config


def _shape_fields(model: Model):
    lifted = {field for kind in model.kind_records.values() for field in kind.hf_keys.values()}
    return lifted | {name for name in vars(model) if name.startswith("vision_") and "graph" not in name} | {
        "hf_config", "num_layers", "hidden_size", "vocab_size", "hybrid_layer_pattern",
        "share_embeddings_and_output_weights", "window_size", "dsa_indexer_topk_freq",
    }  # fmt: skip


@functools.cache
def distinct():
    """One case for each set of features that a recipe can have."""
    found = {}
    for recipe, task, release in itertools.product(registry.names(), TASKS, RELEASES):
        case = Case(recipe, task, release)
        config = case.config()
        if (kept := features(config, case)) not in found and not any(
            p.is_error for p in check(config)
        ):
            found[kept] = case
    return found


@functools.cache
def cover():
    """The cases to train, each with the pairs that are left of it once it is shrunk."""
    trainable = {frozenset(pairs(found)): case for found, case in distinct().items()}
    candidates = {case: pairs(features(shrunk(case), case)) for case in trainable.values()}
    missing, chosen = set().union(*trainable), {}
    while missing & candidates[best := max(candidates, key=lambda c: len(missing & candidates[c]))]:
        chosen[best] = candidates[best]
        missing -= candidates[best]
    return chosen
