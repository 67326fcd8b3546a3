"""Runs this folder's train.py, and writes the loss of each learnt token to tokens.jsonl.

It also takes chance out of what the GPU's generator would draw differently under each layout.
"""

import itertools
import json
import runpy

import torch
from megatron.bridge.peft.utils import ParallelLinearAdapter
from megatron.bridge.training import gpt_step, losses
from megatron.core.models.common.language_module.language_module import LanguageModule
from megatron.core.transformer.moe.moe_utils import RandomSTE


def pattern(rows, columns):
    """It repeats every eight places, so each rank's part of it is the same as a whole one."""
    table = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    return table[torch.arange(rows) % 8][:, torch.arange(columns) % 8]


def forced_scores(ctx, logits):
    rows = pattern(len(logits), logits.shape[-1]).to(logits.dtype)
    return rows.view(len(logits), *[1] * (logits.dim() - 2), -1).expand_as(logits).clone()


def adapter_start(adapter, method, **sizes):
    def fill(weight):
        return weight.data.copy_(pattern(*weight.shape) * (0 if method == "zero" else 0.1))

    return fill


def keeping_labels(model, labels, *arguments, **options):
    global last_labels  # Those of multi-token prediction come first.
    last_labels = labels
    return compute_loss(model, labels, *arguments, **options)


def writing_tokens(mask, output, **options):
    token_losses = output[0] if isinstance(output, tuple) else output
    columns = (tensor.flatten().tolist() for tensor in (mask, last_labels, token_losses))
    with open("tokens.jsonl", "a") as file:
        for is_learnt, run in itertools.groupby(zip(*columns, strict=True), key=lambda t: t[0]):
            _, labels, values = zip(*run, strict=True)
            if is_learnt:
                print(json.dumps([labels, values]), file=file)
    return masked_loss(mask, output, **options)


RandomSTE.forward, ParallelLinearAdapter._get_init_fn = staticmethod(forced_scores), adapter_start
compute_loss, masked_loss = (
    LanguageModule.compute_language_model_loss,
    losses.masked_next_token_loss,
)
LanguageModule.compute_language_model_loss = keeping_labels
losses.masked_next_token_loss = gpt_step.masked_next_token_loss = writing_tokens
runpy.run_path("train.py", run_name="__main__")
