"""The sections on training data."""

from typing import Annotated, Any, Literal

import attrs

from perf_recipes.config.section import Section
from perf_recipes.config.values import Count, Fraction, Natural


class Dataset(Section):
    """The training data. A sample's length is `model.seq_length`."""

    KEY = "dataset"

    kind: Literal["pretrain", "sft", "vision"] = "pretrain"
    num_workers: Natural = 8
    persistent_workers: bool = True
    dataloader_type: Literal["single", "cyclic", "batch"] | None = None

    # For the kinds pretrain and vision.
    data_path: list[str] | None = None
    """Megatron's .bin/.idx prefixes, or files of rows. None means mock data."""

    # For pretrain.
    text_column: str | None = None
    """With this, `data_path` can also name rows of text, which the job tokenizes."""
    split: str | None = None
    random_seed: Natural | None = None
    reset_position_ids: bool | None = None
    reset_attention_mask: bool | None = None
    eod_mask_loss: bool | None = None
    mmap_bin_files: bool | None = None

    # For sft.
    dataset_name: str | None = None
    """One of Bridge's Hugging Face presets, in place of `dataset_root`."""
    hf_validation_proportion: Fraction | None = None
    do_test: bool | None = None
    seed: Natural | None = None
    prompt_column: str | None = None
    completion_column: str | None = None
    separator: str | None = None
    enable_offline_packing: bool | None = None
    pad_cu_seqlens: bool | None = None

    # For sft and vision.
    dataset_root: str | None = None
    """For fine-tuning: a file of rows, or a folder of such files."""
    loss_mode: Literal["assistant", "last_turn", "full"] | None = None
    """Which turns of a sample are learnt. On vision data, it makes the task fine-tuning."""
    pad_to_max_length: bool | None = None

    # For vision.
    hf_processor_path: str | None = None

    @classmethod
    def mock(cls) -> "Dataset":
        """Random tokens for pretraining, with every setting that the engine insists on."""
        return cls(
            dataloader_type="single",
            split="9999,8,2",
            random_seed=1234,
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )

    @property
    def is_for_fine_tuning(self) -> bool:
        return self.kind == "sft" or (self.kind == "vision" and self.loss_mode is not None)

    @property
    def is_users_own(self) -> bool:
        return bool(self.data_path or self.dataset_root)


def _as_the_engine_spells_it(name: str) -> str:
    usual = ("NullTokenizer", "HuggingFaceTokenizer", "SentencePieceTokenizer", "TikTokenizer")
    return next((known for known in usual if known.lower() == name.lower()), name)


class Tokenizer(Section):
    """The tokenizer. The default is a mock one, for benchmarks."""

    KEY = "tokenizer"

    tokenizer_type: Annotated[str, _as_the_engine_spells_it] = "NullTokenizer"
    """One of the engine's types. `check` refuses any other."""
    tokenizer_model: str | None = None
    vocab_size: Count | None = None
    hf_tokenizer_kwargs: dict[str, Any] = attrs.Factory(dict)
