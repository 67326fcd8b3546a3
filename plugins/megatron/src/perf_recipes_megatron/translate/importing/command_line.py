"""Importing a Megatron-LM command, or a script that has one."""

import re
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, RecipeError
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.translate.engine import Argument, Engine
from perf_recipes_megatron.translate.importing.arguments import run_of
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.run import engine_for
from perf_recipes_megatron.translate.importing.shell import is_redirection, split_commands

_TELLING_FLAG = re.compile(
    r"--(num-layers|hidden-size|micro-batch-size|tensor-model-parallel-size)\b"
)
_TELLING_SCRIPT = re.compile(r"pretrain_\w{1,30}\.py")
_OUR_CONFIG = re.compile(r"^(base|cluster):", re.MULTILINE)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def recognizes(path: Path) -> bool:
    text = _read_text(path)
    is_megatron_lm = _TELLING_FLAG.search(text) or _TELLING_SCRIPT.search(text)
    return bool(is_megatron_lm) and not _OUR_CONFIG.search(text)


def read(request: ImportRequest) -> Imported:
    if request.path.stat().st_size > MAX_FILE_BYTES:
        raise RecipeError("it has no block of arguments, and a command above 1 MiB is refused")
    commands = split_commands(_read_text(request.path))
    training = [words for words in commands if any(map(_TELLING_FLAG.match, words))]
    if len(training) != 1:
        raise RecipeError(f"it has {len(training)} commands with Megatron-LM's flags, not one")
    (command,) = training
    start = _start_of_flags(command)
    launcher, flags = command[:start], command[start:]
    environment = _environment(commands[: commands.index(command)], launcher)

    engine = engine_for(request)
    given, unknown = _arguments(flags, engine)
    given["world_size"] = _world_size(launcher, environment)
    run = run_of(given, engine)
    run.unknown |= unknown
    run.environment = environment
    return build(run, request)


def _read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_FILE_BYTES + 1)


def _start_of_flags(command: list[str]) -> int:
    """Return where Megatron-LM's flags start: after its script, or else at the first flag."""
    for index, word in enumerate(command):
        if word.endswith(".py"):
            return index + 1
        if _TELLING_FLAG.match(word):
            break
    return next(index for index, word in enumerate(command) if word.startswith("--"))


def _environment(earlier_commands: list[list[str]], launcher: list[str]) -> dict[str, str]:
    """Return the variables that are set before the command, or at its start."""
    words = []
    for command in earlier_commands:
        if command[0] == "export" or all(map(_ASSIGNMENT.fullmatch, command)):
            words += command
    assignments = map(_ASSIGNMENT.fullmatch, [*words, *launcher])
    return {match[1]: match[2] for match in assignments if match}


def _world_size(launcher: list[str], environment: dict[str, str]) -> int | None:
    """Return the number of ranks that torchrun starts, or None if its options leave that open."""
    nodes = _torchrun_option("nnodes", launcher, environment, default="1")
    per_node = _torchrun_option("nproc-per-node", launcher, environment, default="")
    if all(re.fullmatch("[0-9]{1,6}", size) for size in (nodes, per_node)):
        return int(nodes) * int(per_node)
    return None


def _torchrun_option(
    name: str, launcher: list[str], environment: dict[str, str], *, default: str
) -> str:
    """Return an option's value. Its `PET_` variable also sets it, and leaves `environment`."""
    from_variable = environment.pop("PET_" + name.upper().replace("-", "_"), default)
    match = re.search(rf"--{name}[= ](\S+)", " ".join(launcher).replace("_", "-"))
    return match[1] if match else from_variable


def _arguments(words: list[str], engine: Engine) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values by Megatron-LM's names, and the flags that it does not have."""
    names = {flag: name for name, argument in engine.arguments.items() for flag in argument.flags}
    given: dict[str, Any] = {}
    unknown: dict[str, Any] = {}
    for flag, texts in _texts_by_flag(words).items():
        if name := names.get(flag):
            given[name] = _value(flag, texts, engine.arguments[name])
        else:
            unknown[flag] = " ".join(texts) or True
    return given, unknown


def _texts_by_flag(words: list[str]) -> dict[str, list[str]]:
    """Return the words that follow each flag. Of a flag that is repeated, the last counts."""
    flags: dict[str, list[str]] = {}
    for word in words:
        if is_redirection(word):
            break
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            flags.pop(flag, None)
            flags[flag] = [value] if equals else []
        elif flags:
            flags[flag].append(word)
        else:
            raise RecipeError(f"{word!r} follows the script, and is no flag")
    return flags


def _value(flag: str, texts: list[str], argument: Argument) -> Any:
    if argument.kind == "switch":
        if texts:
            raise RecipeError(f"{flag} takes no value, and is given {len(texts)}")
        return argument.flags[flag]
    if not argument.takes_list and len(texts) != 1:
        raise RecipeError(f"{flag} takes one value, and is given {len(texts)}")
    parse = {"int": int, "float": float}.get(argument.kind, str)
    try:
        values = [parse(text) for text in texts]
    except ValueError:
        number = "a whole number" if argument.kind == "int" else "a number"
        raise RecipeError(f"{flag} takes {number}, not {' '.join(texts)[:40]!r}") from None
    return values if argument.takes_list else values[0]


IMPORTER = Importer("a Megatron-LM command", recognizes, read)
