"""Importing a Megatron-LM log, from the block of arguments with which it opens."""

import ast
import contextlib
import re
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, Count, RecipeError, convert
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.logs import read_lines, without_formatting
from perf_recipes_megatron.translate.engine import Argument
from perf_recipes_megatron.translate.importing.arguments import run_of
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.run import engine_for
from perf_recipes_megatron.translate.values import round_up

_START, _END = "--- arguments ---", "--- end of arguments ---"
_USUAL_MULTIPLE = 128
# Dots fill each name up to one width, which tells these lines from other ranks'.
_ARGUMENT = re.compile(r"(?<!\w)(?=[\w .]{33})(\w{1,99}) (\.{1,48}|(?<=\w{48} )) ?(?!\.)")
_VOCABULARY = re.compile(r"padded vocab \(size: (\d{1,9})\)")
# How Python prints a member of an enum: <AttnBackend.auto: 5> in a list, else AttnBackend.auto.
_ENUM_IN_LIST = re.compile(r"<\w{1,40}\.(\w{1,40}): [^>]{1,40}>")
_ENUM_OR_DTYPE = re.compile(r"(?:torch|[A-Z]\w{1,40})\.([A-Za-z]\w{0,40})")


def recognizes(path: Path) -> bool:
    return any(_START in line for line in read_lines(path))


def read(request: ImportRequest) -> Imported:
    texts, vocabulary, runs = _newest_block(request.path)
    engine = engine_for(request, texts.keys(), lambda engine: engine.arguments.keys())
    given = {name: _value(text, engine.arguments.get(name)) for name, text in texts.items()}
    if vocabulary:  # It is the tokenizer's own size, whatever the arguments say.
        multiple = given.get("make_vocab_size_divisible_by") or _USUAL_MULTIPLE
        multiple = convert("--make-vocab-size-divisible-by", Count, multiple)
        given |= {"vocab_size": vocabulary, "padded_vocab_size": round_up(vocabulary, multiple)}
    run = run_of(given, engine)
    run.notes.append("a log has no environment variables; add yours as env_vars.NAME=value")
    if runs > 1:
        run.notes.append(f"the log has {runs} starts; this is the newest, which `report` judges")
    return build(run, request)


def _newest_block(path: Path) -> tuple[dict[str, str], int | None, int]:
    """Return the last whole block's texts by name, the vocabulary's size, and the count of blocks.

    The size is on a line of its own, after the block.
    """
    newest: dict[str, str] = {}
    block: dict[str, str] | None = None
    vocabulary, runs, size = None, 0, 0
    for line in read_lines(path):
        if _START in line:
            block, size = {}, 0
        elif block is None:
            if "padded vocab" in line and (match := _VOCABULARY.search(line)):
                vocabulary = int(match[1])
        elif _END in line:
            newest, block, vocabulary, runs = block, None, None, runs + 1
        elif match := _ARGUMENT.search(line := without_formatting(line.encode()).decode()):
            block[match[1]] = line[match.end() :].strip()
            if (size := size + len(line)) > MAX_FILE_BYTES:
                raise RecipeError("a block of arguments above 1 MiB is refused")
    if not newest:
        raise RecipeError("its block of arguments is cut off before `end of arguments`")
    return newest, vocabulary, runs


def _value(text: str, argument: Argument | None) -> Any:
    """Return the value that Python has printed as `text`."""
    if choice := _ENUM_OR_DTYPE.fullmatch(text):
        # A file name such as Vocab.json looks the same, but its argument has no default.
        is_code = text.startswith("torch.") or argument is None or argument.default is not None
        return choice[1] if is_code else text
    is_text = argument is not None and argument.takes == "text"
    if not is_text or text in ("None", "True", "False") or text.startswith(("[", "(")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(_ENUM_IN_LIST.sub(r"'\1'", text))
            return list(value) if isinstance(value, tuple) else value
    return text


IMPORTER = Importer("a Megatron-LM log", recognizes, read)
