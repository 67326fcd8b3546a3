"""Which of an attempt's failures came first, and what to do about it."""

import re

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.out_of_memory import explain_out_of_memory
from perf_recipes_megatron.reporting.quotes import Quote
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_megatron.reporting.way_back import about_changes, in_a_new_folder

_SAYS_WHY_IT_WAS_CANCELLED = ("time-limit", "pre-empted")
LOST_CONTACT = ("nccl-timeout", "expert-timeout", "network-error")
_OF_ONE_RANK = ("exception", "cuda-error", "segmentation-fault")
_FIXES_OF_EXCEPTIONS = {
    "mismatch after resume": "resume with the layout that saved the checkpoint. Only one that was "
    "saved with checkpoint.dist_ckpt_optim_fully_reshardable=true can move to another; "
    "fully_parallel_save does not help",
    "Global shape mismatch": "the checkpoint's tensors are not this config's: load it with the "
    "model and the layout that saved it",
}


def first_cause(signs: dict[str, Quote]) -> str | None:
    """Return the kind of trouble that brought the rest about."""
    roots = [code for code, ending in ENDINGS.items() if ending.is_root_cause and code in signs]
    candidates = roots or [kind for kind in signs if kind != "unexplained"] or list(signs)
    if not candidates:
        return None
    first = candidates[0]
    if first == "traceback":  # Its exception was not found, but other lines may say more.
        first = next((kind for kind in signs if kind in (*_OF_ONE_RANK, *LOST_CONTACT)), first)
    if first in (*LOST_CONTACT, "cancelled"):  # Another node's log may show whom it waited for.
        for kind in (*_OF_ONE_RANK, "killed") if first != "cancelled" else _OF_ONE_RANK:
            if kind in signs and signs[kind].file_index != signs[first].file_index:
                return kind
    if first == "cancelled":
        return next((kind for kind in _SAYS_WHY_IT_WAS_CANCELLED if kind in signs), first)
    return first


def describe(config: ConfigContainer, cause: str, line: Quote) -> tuple[str, str, str]:
    """Return the code, the message and the fix for a cause, given its line in the log."""
    code, message, fix = cause, ENDINGS[cause].message, ENDINGS[cause].fix
    if cause in ("start-refused", "export-failed"):
        return code, f"{message}: {line.text.partition('error: ')[2]}", ""
    if cause == "out-of-memory":
        code, message, fix = explain_out_of_memory(config, line)
        if ENDINGS[cause].fix in fix and (changes := about_changes(config)):
            fix = f"{fix}. {changes}"
    elif cause == "killed":
        code = "host-kill"
        fix = (
            f"look for an oom-kill in sacct, or in dmesg on {line.host or 'the node'}; if there is "
            f"one, {ENDINGS[code].fix}"
        )
    elif cause == "nan":
        fix = against_nans(config, line.host)
    elif cause == "exception":
        fix = next((text for words, text in _FIXES_OF_EXCEPTIONS.items() if words in line.text), "")
    elif cause in ("gpu-fault", "node-failure"):
        fix = avoid_node(line.host)
    elif cause == "cuda-error":
        fix = f"if it fails elsewhere too, suspect the container; if not, {avoid_node(line.host)}"
    return code, f"{message}. {line.cited()}", fix


def against_nans(config: ConfigContainer, host: str | None) -> str:
    """Return the fix for NaNs. It suspects the precision only if that is below BF16's range."""
    precision = config.mixed_precision
    test_gpus = f"test {host or 'the nodes'} for a faulty GPU"
    is_narrow = precision.fp8 or precision.fp4 or precision.fp16
    change = "mixed_precision=bf16" if is_narrow else "optimizer.lr=LOWER"
    how = f", with {in_a_new_folder(config, change)}" if config.checkpoint.save else ""
    if is_narrow:
        return f"try BF16 to rule out the precision{how}, then {test_gpus}"
    return (
        "run it again: if it fails at the same step, look at that step's data, and lower "
        f"optimizer.lr or warm up for longer{how}; if not, {test_gpus}"
    )


def avoid_node(host: str | None) -> str:
    if host is None:
        return (
            "run it again on other nodes, and have these tested: the log does not say which failed"
        )
    option = f"--sbatch=--exclude={host}"
    if not re.fullmatch(r"[\w.-]+", host):  # A shell would expand a range of hosts.
        option = f"'{option}'"
    return f"run it again without {host} ({option}), and have {host} tested"
