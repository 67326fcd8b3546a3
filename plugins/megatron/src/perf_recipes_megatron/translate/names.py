"""The one table of names, for the hand-off, `import` and `show --format megatron-lm`.

A setting that is not in it has the same name everywhere. engines/ has each release's own names and
defaults, which tests/engine holds against the release.
"""

import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

from perf_recipes import OWNERS
from perf_recipes_preflight import RELEASES


class Name(NamedTuple):
    bridge: str | None = None
    """A further place where Megatron Bridge needs the value."""
    is_only_there: bool = False
    argument: str | None = None
    """Megatron-LM's name, as its logs print it."""
    is_negated: bool = False


def _also_in(section: str, *keys: str, is_only_there: bool = False) -> dict[str, Name]:
    return {key: Name(f"{section}.{key.partition('.')[2]}", is_only_there) for key in keys}


NAMES = {
    **_also_in(
        "model", "mixed_precision.quant_recipe", "mixed_precision.fp8_output_proj",
        "mixed_precision.moe_router_padding_for_quantization", is_only_there=True,
    ),
    **_also_in("model", "comm_overlap.overlap_p2p_comm", "comm_overlap.batch_p2p_comm"),
    **_also_in("optimizer", "mixed_precision.bf16", "mixed_precision.fp16"),
    **_also_in(
        "ddp", "optimizer.use_distributed_optimizer", "comm_overlap.overlap_grad_reduce",
        "comm_overlap.overlap_param_gather",
    ),
    "rng.te_rng_tracker": Name("model.use_te_rng_tracker"),
    "comm_overlap.bucket_size": Name("ddp.bucket_size", argument="ddp_bucket_size"),
    "model.share_embeddings_and_output_weights": Name(
        argument="untie_embeddings_and_output_weights", is_negated=True
    ),
    **{
        key: Name(argument=f"no_{key.partition('.')[2]}", is_negated=True)
        for key in (
            "model.persist_layer_norm", "checkpoint.save_optim", "checkpoint.save_rng",
            "checkpoint.load_optim", "checkpoint.load_rng",
        )
    },
    **{
        f"ddp.{name}": Name(argument=f"ddp_{name}")
        for name in (
            "average_in_collective", "num_buckets", "pad_buckets_for_high_nccl_busbw",
            "reduce_scatter_with_fp32_accumulation",
            "param_name_patterns_for_fp32_local_accumulation",
        )
    },
    **{
        key: Name(argument=argument)
        for key, argument in {
            "model.num_moe_experts": "num_experts",
            "model.num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
            "model.num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
            "model.virtual_pipeline_model_parallel_size": "num_virtual_stages_per_pipeline_rank",
            "model.vocab_size": "padded_vocab_size",
            "model.rope_scaling": "use_rope_scaling",
            "model.seq_len_interpolation_factor": "rotary_seq_len_interpolation_factor",
            "tokenizer.vocab_size": "vocab_size",
            "mixed_precision.grad_reduce_in_fp32": "accumulate_allreduce_grads_in_fp32",
            "rerun_state_machine.check_for_nan_in_loss": "check_for_nan_in_loss_and_grad",
            "checkpoint.fully_parallel_save": "ckpt_fully_parallel_save",
            "checkpoint.fully_parallel_load": "ckpt_fully_parallel_load",
            "dataset.path_to_cache": "data_cache_path",
            "dataset.create_attention_mask": "create_attention_mask_in_dataloader",
            "dataset.inter_document_masking": "dataloader_inter_document_masking",
            "dataset.fast_cache_load": "dataloader_fast_cache_load",
            "dataset.defer_npy_index_mmap": "dataloader_defer_npy_index_mmap",
            "dist.enable_megatron_core_experimental": "enable_experimental",
        }.items()
    },
}  # fmt: skip
ACTIVATION_SWITCHES = {
    "swiglu": "silu",
    "quick_geglu": "quick_gelu",
    "squared_relu": "squared_relu",
}
"""Without one, Megatron-LM has a GELU with no gate."""
GATED = ("silu", "quick_gelu")
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
HYBRID_SPEC = ["megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"]
# Where Bridge has a name twice, the first of these sections wins at start-up.
_WINNERS = ("mixed_precision", "comm_overlap", "model", "rng", "validation", "optimizer", "ddp")


class Argument(NamedTuple):
    default: Any
    takes: str
    """switch, or int, float or text, with an s for several."""
    flags: Mapping[str, Any]
    """For a switch, the value that each sets."""


class Engine:
    """One release's names and defaults."""

    def __init__(self, release: str) -> None:
        file = resources.files(__package__) / "engines" / f"{release}.json"
        sections = json.loads(file.read_text(encoding="utf-8"))
        self.release = release
        self.presets: dict[str, str] = sections.pop("presets")
        """A digest of each preset for TP overlap."""
        self.choices: dict[str, list[str]] = sections.pop("choices")
        self.arguments = {
            name: Argument(default, takes, flags[0] if flags else {flag_for(name): True})
            for name, (default, takes, *flags) in sections.pop("megatron_lm").items()
        }
        self.defaults = {
            f"{section}.{name}": default
            for section, values in sections.items()
            for name, default in values.items()
        }
        """Bridge's, by dotted key."""
        self._keys = {
            name: f"{section}.{name}"
            for section in reversed([*_WINNERS, *(s for s in sections if "." not in s)])
            for name in sections[section]
            if section != "peft"
        } | {name.argument: key for key, name in NAMES.items() if name.argument}

    def owner(self, key: str) -> str:
        """The key that sets what Bridge has at `key`."""
        section, _, name = key.partition(".")
        winner = self._keys.get(name, key)
        if section in ("model", "ddp", "optimizer") and winner.startswith(_WINNERS[:2]):
            key = winner
        return OWNERS.get(key, key)

    def key_of(self, argument: str) -> str | None:
        return self.owner(self._keys[argument]) if argument in self._keys else None

    def argument_of(self, key: str) -> str | None:
        name = NAMES.get(key, Name()).argument or key.partition(".")[2]
        return name if name in self.arguments and self.key_of(name) == key else None


@functools.cache
def engine_of(release: str) -> Engine:
    """A release that has no record is taken for the newest."""
    return Engine(release if release in RELEASES else list(RELEASES)[-1])


def flag_for(argument: str) -> str:
    return "--" + argument.replace("_", "-")
