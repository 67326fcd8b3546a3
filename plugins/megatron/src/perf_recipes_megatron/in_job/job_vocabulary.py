"""Training with a tokenizer that has added tokens beyond the model's vocabulary.

A text-only model can share the tokenizer of larger ones, and lack their image token. The
model stays as it is, so the data must do without such tokens.
"""

import functools
from typing import Any

_KEYS_OF_TOKENS = ("tokens", "input_ids", "labels")


class UnknownTokenError(ValueError):
    """The data has a token for which the model has no embedding."""


def tokenizer_fault(tokenizer: Any, vocab_size: int | None) -> str | None:
    """Say why the tokenizer cannot be that of a model with this vocabulary, if it cannot."""
    if not vocab_size or tokenizer.vocab_size <= vocab_size:
        return None
    from megatron.bridge.data.conversation_processing import get_processor_tokenizer

    added = getattr(get_processor_tokenizer(tokenizer), "added_tokens_decoder", {})
    beyond = range(vocab_size, tokenizer.vocab_size)
    if all(token in added for token in beyond) and tokenizer.eod not in beyond:  # That one pads.
        return None
    return (
        f"has {tokenizer.vocab_size:,} tokens, and model.vocab_size is only {vocab_size:,}.\n"
        "  fix: give --tokenizer the model's own, or raise model.vocab_size to pretrain from "
        "scratch"
    )


def require_known(largest_token: int, vocab_size: int | None) -> None:
    if vocab_size and largest_token >= vocab_size:
        raise UnknownTokenError(
            f"the token {largest_token:,} is in the data, and the model has embeddings for only "
            f"{vocab_size:,}.\n  fix: take that token out of the data and the chat template"
        )


def message_of(error: UnknownTokenError) -> str:
    """A data loader's worker puts its traceback before the message."""
    return str(error).rpartition(f"{UnknownTokenError.__name__}: ")[2].strip()


def allow_added_tokens() -> None:
    """The engine would refuse the tokenizer. `tokenizer_fault` judges it instead."""
    from megatron.bridge.training import setup

    validate = setup._validate_and_set_vocab_size

    def validating(model_vocab_size: int | None, tokenizer_vocab_size: int, **options: Any) -> Any:
        is_kept = not options.get("use_tokenizer_vocab_size")
        if is_kept and model_vocab_size and model_vocab_size < tokenizer_vocab_size:
            _check_every_batch(model_vocab_size)
            tokenizer_vocab_size = model_vocab_size
        return validate(model_vocab_size, tokenizer_vocab_size, **options)

    setup._validate_and_set_vocab_size = validating


def _check_every_batch(vocab_size: int) -> None:
    """For data that the job did not tokenize. Under TP, such a token would silently be zeros."""
    from megatron.bridge.data import loaders

    build = loaders.build_pretraining_data_loader

    def checking(*arguments: Any, **options: Any) -> Any:
        loader = build(*arguments, **options)
        if hasattr(loader, "collate_fn"):
            loader.collate_fn = functools.partial(_checked_batch, loader.collate_fn, vocab_size)
        return loader

    loaders.build_pretraining_data_loader = checking


def _checked_batch(collate: Any, vocab_size: int, samples: Any) -> Any:
    batch = collate(samples)
    for key in _KEYS_OF_TOKENS:
        if batch.get(key) is not None:
            require_known(int(batch[key].max()), vocab_size)
    return batch
