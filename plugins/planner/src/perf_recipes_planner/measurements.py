"""Which layouts have been measured, and how fast they ran."""

import functools
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_preflight import Layout

PUBLISHED_FILE = Path(__file__).with_name("measurements.jsonl")
"""Written by fit/list_measurements.py. Each line is a Measurement's values, in order."""
_MODULES = "model.recompute_modules"
_PADDING = 0.02
"""The most that padding adds to a vocabulary."""


class Measurement(NamedTuple):
    """One measured run, as plain data."""

    model: str
    """From `shape_of`."""
    task: str
    gpu: str
    nvlink_domain: int
    precision: str
    seq_length: int
    num_gpus: int
    global_batch: int
    tp: int
    pp: int
    vp: int
    cp: int
    ep: int
    expert_tp: int
    micro_batch: int
    uses_fsdp: bool
    recomputes_layers: bool
    forces_balance: bool
    tokens_per_second_per_gpu: float
    source: str
    switches: dict[str, str] | None = None
    """From `switches_of`."""
    model_name: str | None = None
    vocab_size: int | None = None
    """None if it is the tokenizer's."""

    @classmethod
    def of(cls, config: ConfigContainer, speed: float, source: str) -> "Measurement":
        layout, model = Layout.of(config), config.model
        return cls(
            model=shape_of(config),
            task=config.task,
            gpu=config.cluster.gpu,
            nvlink_domain=config.cluster.nvlink_domain,
            precision=config.mixed_precision.name,
            seq_length=layout.seq_length,
            num_gpus=layout.num_gpus,
            global_batch=layout.global_batch,
            tp=layout.tp,
            pp=layout.pp,
            vp=layout.virtual_stages or 1,
            cp=layout.cp,
            ep=layout.ep,
            expert_tp=layout.expert_tp,
            micro_batch=layout.micro_batch,
            uses_fsdp=bool(config.ddp.use_megatron_fsdp),
            recomputes_layers=model.recompute_granularity == "full",
            forces_balance=bool(model.has_experts and model.moe_router_force_load_balancing),
            tokens_per_second_per_gpu=round(speed, 1),
            source=source,
            switches=switches_of(config),
            model_name=model.hf_model_id,
            vocab_size=model.vocab_size,
        )

    def has_the_vocabulary_of(self, other: "Measurement") -> bool:
        """Several makers' models have one shape, and differ only in this."""
        if not (self.vocab_size and other.vocab_size):
            return True
        return math.isclose(self.vocab_size, other.vocab_size, rel_tol=_PADDING)

    def has_the_recompute_of(self, saver: Mapping[str, Any]) -> bool:
        """Compare the selective recompute with these settings, unless this run's is not known."""
        words = _recompute(saver["model.recompute_granularity"], saver.get(_MODULES))
        return (self.switches or {}).get("recompute", words) == words

    def other_switches(self, config: ConfigContainer) -> list[str]:
        """Return the switches that this run had in place of the config's, in words."""
        own = switches_of(config)
        return [words for kind, words in (self.switches or {}).items() if words != own.get(kind)]

    def is_easier_than(self, config: ConfigContainer) -> bool:
        """Return whether this run forced its experts into balance, and the config does not."""
        return self.forces_balance and not config.model.moe_router_force_load_balancing

    def batch_ratio(self, num_gpus: int, global_batch: int) -> float:
        """Return this run's batch for each GPU, over that of another."""
        return self.global_batch * num_gpus / (global_batch * self.num_gpus)


def switches_of(config: ConfigContainer) -> dict[str, str]:
    """Return in words what, beside the layout, changes the speed most."""
    model = config.model
    recompute = _recompute(model.recompute_granularity, model.recompute_modules)
    found = {"graphs": "no CUDA graphs", "recompute": recompute}
    if model.graphs_whole_iteration:
        found["graphs"] = "the whole-step CUDA graph"
    elif model.cuda_graph_impl not in (None, "none"):
        found["graphs"] = f"CUDA graphs of {_listed(model.cuda_graph_modules) or 'whole layers'}"
    if model.dispatcher:
        found["dispatcher"] = f"the {model.dispatcher} dispatcher"
    return found


def _recompute(granularity: str | None, modules: Iterable[str] | None) -> str:
    if granularity != "selective":
        return "no selective recompute"
    return f"recompute of {_listed(modules) or 'core_attn'}"


def _listed(modules: Iterable[str] | None) -> str:
    return "+".join(sorted(modules or ()))


def shape_of(config: ConfigContainer) -> str:
    """Return the sizes that tell a model from others. An imported config has no name to go by."""
    model = config.model
    feed_forward = str(model.ffn_hidden_size)
    if model.has_experts:
        experts = f"{model.moe_router_topk} of {model.num_moe_experts}"
        feed_forward = f"{experts} x {model.moe_ffn_hidden_size or model.ffn_hidden_size}"
    vision = ", vision" if model.has_vision else ""
    return f"{model.num_layers} x {model.hidden_size}, {feed_forward}{vision}"


@functools.cache
def published_measurements() -> tuple[Measurement, ...]:
    lines = PUBLISHED_FILE.read_text().splitlines()
    return tuple(Measurement._make(json.loads(line)) for line in lines)
