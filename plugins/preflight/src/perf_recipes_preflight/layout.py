"""A config's parallel sizes and batch, as one small record for the rules and the planner."""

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
"""The config setting behind each field of a Layout."""
SPLIT_FIELDS = (
    "first_layers", "last_layers", "counts_embedding", "counts_loss", "chunks", "pattern",
)  # fmt: skip
"""The fields of a Layout that say, beside PP and VP, which layers go to which stage."""
_read_split = attrgetter("pp", "vp", *SPLIT_FIELDS)
_read_settings = attrgetter(*KEYS.values())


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
    """The layout string, such as "Ett|tttL"."""
    pattern: str | None
    """A hybrid model's pattern of layer types, in which "|" ends a chunk."""

    @classmethod
    def of(cls, config: ConfigContainer) -> "Layout":
        """Return the layout of a config."""
        return cls._make(_read_settings(config))

    def changes_from(self, other: "Layout") -> dict[str, Any]:
        """Return the fields in which this layout differs from `other`, with this one's values."""
        return {name: new for name, new, old in zip(KEYS, self, other, strict=True) if new != old}

    def __str__(self) -> str:
        sizes = {
            "TP": self.tp,
            "PP": self.pp,
            "VP": self.virtual_stages or 1,
            "CP": self.cp,
            "EP": self.ep,
            "ETP": self.expert_tp if self.ep > 1 else 1,
            "DP": self.dp,
        }
        return " ".join(f"{name}={size}" for name, size in sizes.items() if size > 1) or "-"

    @property
    def split(self) -> tuple[object, ...]:
        """Every field that bears on how the layers are split. Equal splits give equal tuples."""
        return tuple(_read_split(self))

    @property
    def dp(self) -> int:
        """The data-parallel size, or 0 when the GPUs do not make whole replicas."""
        replica = self.tp * self.pp * self.cp
        return 0 if self.num_gpus % replica else self.num_gpus // replica

    @property
    def micro_batches(self) -> int:
        """The micro-batches of each replica in a step, or 0 when the batch does not divide."""
        samples_per_pass = self.micro_batch * self.dp
        if not samples_per_pass or self.global_batch % samples_per_pass:
            return 0
        return self.global_batch // samples_per_pass

    @property
    def batch_step(self) -> int:
        """The smallest global batch that this layout can run. It can also run every multiple."""
        return self.micro_batch * self.dp * (self.pp if self.virtual_stages else 1)

    @property
    def tokens_per_gpu(self) -> float:
        """The tokens of one step, divided by the GPUs."""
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
    """Return Layout fields as changes for `ConfigContainer.update`."""
    return {KEYS[name]: value for name, value in fields.items()}
