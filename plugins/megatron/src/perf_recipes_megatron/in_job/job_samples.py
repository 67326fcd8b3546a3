"""Fine-tuning rows as the engine tokenizes them: whether it can, and how many it must cut."""

import json
from pathlib import Path
from typing import Any

_TEMPLATE_TOKENS = 512
"""A token is at least a byte, so a row this much shorter than the sequence needs no tokenizing."""


def count_cut(config: Any, tokenizer: Any, path: Path) -> int:
    """Raises ValueError for rows that the tokenizer cannot turn into samples."""
    from megatron.bridge.data.conversation_processing import tokenize_chat_example
    from megatron.bridge.data.sft_processing import tokenize_prompt_completion_example

    length, cut = config.model.seq_length, 0
    with path.open("rb") as file:
        for number, line in enumerate(file):
            if number and len(line) + _TEMPLATE_TOKENS <= length:
                continue
            if "messages" not in (row := json.loads(line)):
                how = config.dataset.preprocessing
                cut += (
                    len(tokenize_prompt_completion_example(row, tokenizer, how).input_ids) > length
                )
                continue
            try:
                # Telling the assistant's tokens apart is slow, and one row shows whether it works.
                mode: Any = "full" if number else "assistant"
                cut += len(tokenize_chat_example(row, tokenizer, loss_mode=mode).input_ids) > length
            except Exception as error:  # Templates raise their own kinds.
                raise ValueError(_explain(error, config.tokenizer.tokenizer_model)) from None
    return cut


def _explain(error: Exception, tokenizer: str) -> str:
    cause = " ".join(str(error).split())[:300]
    if "chat_template is not set" in cause:
        return (
            f"the data holds chats, and the tokenizer {tokenizer} has no chat template.\n  fix: "
            "give --tokenizer one that has, such as that of the model's Instruct version"
        )
    if "assistant loss mask" in cause:
        return (
            f"the engine cannot tell the assistant's turns in the chat template of {tokenizer}.\n"
            "  fix: put {% generation %} and {% endgeneration %} around them in the template"
        )
    return f"the chat template of {tokenizer} refuses a row: {type(error).__name__}: {cause}"


def cut_long_chats() -> None:
    """When it packs, the engine leaves out a chat that is too long. It cuts any other sample."""
    from megatron.bridge.data.datasets.gpt_sft import GPTSFTChatDataset

    whole = GPTSFTChatDataset._process_example

    def cut(dataset: Any, row: Any) -> Any:
        sample = whole(dataset, row)
        names = ("input_ids", "loss_mask", "context_ids")
        return sample | {name: sample[name][: dataset.max_seq_length] for name in names}

    GPTSFTChatDataset._process_example = cut


def pad_small_validation() -> None:
    """Some releases fail on fewer validation samples than a batch. Later ones pad it, as here."""
    from megatron.bridge.data import loaders

    build = loaders.build_pretraining_data_loader

    def padding(dataset: Any, consumed: int, kind: str, *more: Any, **options: Any) -> Any:
        if kind == "batch" and dataset is not None and len(dataset) < options["global_batch_size"]:
            options["drop_last"] = False
        return build(dataset, consumed, kind, *more, **options)

    loaders.build_pretraining_data_loader = padding
