"""A Megatron-LM command as text. Its words are split as a shell would, and nothing is expanded."""

import re
import shlex
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, RecipeError
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.translate.importing.arguments import run_of
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.run import engine_for
from perf_recipes_megatron.translate.names import Engine

_SIGN = re.compile(
    r"--(num-layers|hidden-size|micro-batch-size|tensor-model-parallel-size)\b|pretrain_\w{1,30}\.py"
)
_WORD = re.compile(r"""#[^\n]*|\n|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\])+|['"]""", re.DOTALL)
_LITERAL = re.compile(r"""'[^']*'|\\.|("(?:[^"\\]|\\.)*")""", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_REDIRECTION = re.compile(r"[\d&]?[<>]")
_SEPARATORS = ("\n", ";", "&&", "||", "|", "|&", "&")
_KEYWORDS = ("if", "for", "while", "until", "case", "function", "source", ".", "eval")
_NOT_EXPANDED = (
    "this script has variables or branches ({}), and nothing here runs a shell. Put `echo` before "
    "its torchrun or python, run it, and import what it prints. Or import the run's log"
)


def _text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_FILE_BYTES + 1)


def recognizes(path: Path) -> bool:
    return bool(_SIGN.search(text := _text(path))) and not re.search(r"(?m)^(base|cluster):", text)


def read(request: ImportRequest) -> Imported:
    if request.path.stat().st_size > MAX_FILE_BYTES:
        raise RecipeError("it has no block of arguments, and a command above 1 MiB is refused")
    commands = _commands(_text(request.path))
    training = [
        words for words in commands if any(w.startswith("--") and _SIGN.match(w) for w in words)
    ]
    if len(training) != 1:
        raise RecipeError(f"it has {len(training)} commands with Megatron-LM's flags, not one")
    (words,) = training
    script = next((i for i, word in enumerate(words) if _is_script(words, i)), None)
    start = (
        script + 1 if script is not None else next(i for i, w in enumerate(words) if w[:2] == "--")
    )
    exported = [w for c in commands[: commands.index(words)] if _only_assigns(c) for w in c]
    assigned = map(_ASSIGNMENT.fullmatch, [*exported, *words[:start]])
    environment = {match[1]: match[2] for match in assigned if match}
    engine = engine_for(request)
    given, unknown = _arguments(words[start:], engine)
    given["world_size"] = _world_size(words[:start], environment)
    run = run_of(given, engine)
    run.unknown |= unknown
    run.environment = environment
    return build(run, request)


def _commands(text: str) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    text = re.sub(r"\\[ \t]*(\n|$)", " ", text.replace("\xa0", " "))
    for word in _WORD.findall(text):
        if word in ("'", '"'):
            raise RecipeError(f"a quote {word} is never closed")
        if word[0] == "#" or (word in ("$", "+") and not commands[-1]):  # A prompt, or a trace.
            continue
        is_keyword = word in _KEYWORDS and not commands[-1]
        if is_keyword or re.search(r"[$`]|^\w+\+?=\(", _LITERAL.sub(r"\1", word)):
            raise RecipeError(_NOT_EXPANDED.format(word[:40]))
        if word not in _SEPARATORS:
            if word.startswith("--") and not commands[-1] and len(commands) > 1:
                commands.pop()  # Flags on lines of their own, whose backslashes were lost.
            commands[-1] += shlex.split(word.removesuffix(";"))
        if commands[-1] and (word in _SEPARATORS or word.endswith(";")):
            commands.append([])
    return [words for words in commands if words]


def _is_script(words: list[str], index: int) -> bool:
    return words[index].endswith(".py") and not any(
        map(_SIGN.match, filter(_is_flag, words[:index]))
    )


def _is_flag(word: str) -> bool:
    return word.startswith("--")


def _only_assigns(words: list[str]) -> bool:
    return words[0] == "export" or all(map(_ASSIGNMENT.fullmatch, words))


def _world_size(launcher: list[str], environment: dict[str, str]) -> int | None:
    """From torchrun's options, which can also be variables. None where they leave it open."""
    line = " ".join(launcher).replace("_", "-")
    sizes = []
    for option, default in (("nnodes", "1"), ("nproc-per-node", "")):
        variable = environment.pop("PET_" + option.upper().replace("-", "_"), default)
        match = re.search(rf"--{option}[= ](\S+)", line)
        sizes.append(match[1] if match else variable)
    is_stated = all(re.fullmatch("[0-9]{1,6}", size) for size in sizes)
    return int(sizes[0]) * int(sizes[1]) if is_stated else None


def _arguments(words: list[str], engine: Engine) -> tuple[dict[str, Any], dict[str, Any]]:
    """By Megatron-LM's names; and the flags that it does not have. The last of a flag wins."""
    flags: dict[str, list[str]] = {}
    for word in words:
        if (_REDIRECTION.match(word) and not word.endswith(">")) or word in (">", ">>", "2>", "&>"):
            break
        if _is_flag(word):
            flag, equals, value = word.partition("=")
            flags.pop(flag, None)
            texts = flags[flag] = [value] if equals else []
        elif flags:
            texts.append(word)
        else:
            raise RecipeError(f"{word!r} follows the script, and is no flag")
    names = {flag: name for name, argument in engine.arguments.items() for flag in argument.flags}
    given, unknown = {}, dict[str, Any]()
    for flag, texts in flags.items():
        if flag in names:
            given[names[flag]] = _value(flag, texts, engine, names[flag])
        else:
            unknown[flag] = " ".join(texts) or True
    return given, unknown


def _value(flag: str, texts: list[str], engine: Engine, name: str) -> Any:
    argument = engine.arguments[name]
    kind, is_list = argument.takes.removesuffix("s"), argument.takes.endswith("s")
    wanted = 0 if kind == "switch" else 1
    if not is_list and len(texts) != wanted:
        raise RecipeError(f"{flag} takes {('no', 'one')[wanted]} value, and is given {len(texts)}")
    if kind == "switch":
        return argument.flags[flag]
    try:
        values = [{"int": int, "float": float}.get(kind, str)(text) for text in texts]
    except ValueError:
        number = "a whole number" if kind == "int" else "a number"
        raise RecipeError(f"{flag} takes {number}, not {' '.join(texts)[:40]!r}") from None
    return values if is_list else values[0]


IMPORTER = Importer("a Megatron-LM command", recognizes, read)
