"""The small record that the layout rules and the planner work on."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer, expand_repeats

KEYS = {
    "num_gpus": "cluster.num_gpus",
    "global_batch": "train.global_batch_size",
    "micro_batch": "train.micro_batch_size",
    "seq_length": "model.seq_length",
    "tp": "model.tensor_model_parallel_size",
    "pp": "model.pipeline_model_parallel_size",
    "vp": "model.virtual_pipeline_model_parallel_size",
    "cp": "model.context_parallel_size",
    "ep": "model.expert_model_parallel_size",
    "etp": "model.expert_tensor_parallel_size",
    "sequence_parallel": "model.sequence_parallel",
    "first_layers": "model.num_layers_in_first_pipeline_stage",
    "last_layers": "model.num_layers_in_last_pipeline_stage",
    "counts_embedding": "model.account_for_embedding_in_pipeline_split",
    "counts_loss": "model.account_for_loss_in_pipeline_split",
    "chunks": "model.pipeline_model_parallel_layout",
    "pattern": "model.hybrid_layer_pattern",
}
_FIRST_SPLIT_FIELD = list(KEYS).index("first_layers")
_read = attrgetter(*KEYS.values())


class Layout(NamedTuple):
    """How a model and its batch are spread over GPUs. `KEYS` names each field's setting."""

    num_gpus: int
    global_batch: int
    micro_batch: int
    seq_length: int
    tp: int
    pp: int
    vp: int | None
    cp: int
    ep: int
    etp: int | None
    sequence_parallel: bool
    first_layers: int | None
    last_layers: int | None
    counts_embedding: bool
    counts_loss: bool
    chunks: str | None
    pattern: str | None

    @classmethod
    def of(cls, config: ConfigContainer) -> "Layout":
        return cls._make(_read(config))

    def changes_from(self, other: "Layout") -> dict[str, Any]:
        """The fields in which this layout differs."""
        return {name: new for name, new, old in zip(KEYS, self, other, strict=True) if new != old}

    def __str__(self) -> str:
        sizes = {"TP": self.tp, "PP": self.pp, "VP": self.virtual_stages, "CP": self.cp}
        sizes |= {"EP": self.ep, "ETP": self.expert_tp if self.ep > 1 else 1, "DP": self.dp}
        return " ".join(f"{name}={size}" for name, size in sizes.items() if (size or 0) > 1) or "-"

    @property
    def split(self) -> tuple[object, ...]:
        """Every field that bears on how the layers are split. Equal splits give equal tuples."""
        return (self.pp, self.vp, *self[_FIRST_SPLIT_FIELD:])

    @property
    def dp(self) -> int:
        """The data-parallel size, or 0 when the GPUs do not make whole replicas."""
        replica = self.tp * self.pp * self.cp
        return 0 if self.num_gpus % replica else self.num_gpus // replica

    @property
    def micro_batches(self) -> int:
        """How many each replica runs in a step, or 0 when the batch does not divide."""
        per_pass = self.micro_batch * self.dp
        return self.global_batch // per_pass if per_pass and not self.global_batch % per_pass else 0

    @property
    def batch_step(self) -> int:
        """Every global batch that is a multiple of this suits the replicas and the schedule."""
        return self.micro_batch * self.dp * (self.pp if self.virtual_stages else 1)

    @property
    def tokens_per_gpu(self) -> float:
        """In one step."""
        return self.global_batch * self.seq_length / self.num_gpus

    @property
    def expert_tp(self) -> int:
        """The ETP that the engine will use."""
        return self.etp or (1 if self.ep > 1 else self.tp)

    @property
    def virtual_stages(self) -> int | None:
        """The VP that the engine will use: a layout string implies one."""
        if self.vp is None and self.chunks is not None:
            implied = (expand_repeats(self.chunks).count("|") + 1) // self.pp
            return implied if implied > 1 else None
        return self.vp


def as_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Layout fields as changes for `ConfigContainer.update`."""
    return {KEYS[name]: value for name, value in fields.items()}
