"""Importing a Megatron-LM command, or a script that has one."""

import re
from pathlib import Path
from typing import Any

from perf_recipes import MAX_FILE_BYTES, RecipeError
from perf_recipes_cli import Imported, Importer, ImportRequest
from perf_recipes_megatron.translate.engine import Argument, Engine
from perf_recipes_megatron.translate.importing.arguments import OLDER_ARGUMENTS, REQUIRED, run_of
from perf_recipes_megatron.translate.importing.building import build
from perf_recipes_megatron.translate.importing.remarks import refusals_of_megatron_lm
from perf_recipes_megatron.translate.importing.run import engine_for
from perf_recipes_megatron.translate.importing.shell import Command, split_commands
from perf_recipes_megatron.translate.importing.variables import environment_of
from perf_recipes_megatron.translate.importing.world_size import world_size
from perf_recipes_megatron.translate.names import flag_for

_TELLING_FLAG = re.compile(
    r"--(num-layers|hidden-size|micro-batch-size|tensor-model-parallel-size)\b"
)
_TELLING_SCRIPT = re.compile(r"pretrain_\w{1,30}\.py")
_OUR_CONFIG = re.compile(r"^(base|cluster):", re.MULTILINE)
# What follows the one letter of a short flag is its value.
_FLAG = re.compile(r"(--[A-Za-z][\w.-]*)(?:=(.*))?|(-[A-Za-z])(\S*)", re.DOTALL)


def recognizes(path: Path) -> bool:
    text = _read_text(path)
    is_megatron_lm = _TELLING_FLAG.search(text) or _TELLING_SCRIPT.search(text)
    return bool(is_megatron_lm) and not _OUR_CONFIG.search(text)


def read(request: ImportRequest) -> Imported:
    if request.path.stat().st_size > MAX_FILE_BYTES:
        raise RecipeError("it has no block of arguments, and a command above 1 MiB is refused")
    script = _read_text(request.path)
    earlier, command, notes = _training_command(split_commands(script, _TELLING_FLAG))
    start = _start_of_flags(command.words)
    launcher, flags = command.words[:start], _texts_by_flag(command.words[start:])
    environment, unexported = environment_of(earlier, launcher)
    if unexported:
        notes.append(f"the run never had {', '.join(unexported)}: set, but not exported")
    if patterned := [flag for flag in flags if not command.unexpanded.isdisjoint(flags[flag])]:
        notes.append(
            f"bash would expand the ~, braces or wildcards in {', '.join(patterned)}; the config "
            "has them as written, so spell the paths out before you launch it"
        )

    engine = engine_for(request)
    given, unknown = _arguments(flags, engine)
    given["world_size"] = world_size(script, launcher, environment)
    run = run_of(given, engine)
    run.unknown |= unknown
    run.environment = environment
    imported = build(run, request)
    notes += refusals_of_megatron_lm(given, environment, imported.config)
    return imported._replace(notes=[*notes, *imported.notes])


def _training_command(commands: list[Command]) -> tuple[list[Command], Command, list[str]]:
    """Return the commands before the one that trains, that one, and notes on its broken lines."""
    # A line that starts with a flag was meant to continue the command before it.
    groups: list[list[Command]] = []
    for command in commands:
        if groups and command.words[0].startswith("--"):
            groups[-1].append(command)
        else:
            groups.append([command])
    training = [
        index
        for index, group in enumerate(groups)
        if any(_TELLING_FLAG.match(word) for command in group for word in command.words)
    ]
    if len(training) != 1:
        raise RecipeError(f"it has {len(training)} commands with Megatron-LM's flags, not one")
    earlier = [group[0] for group in groups[: training[0]]]
    command, *cut_off = groups[training[0]]
    if not cut_off:
        return earlier, command, []
    fault = f"bash ends the command before line {cut_off[0].line}, at a comment or a missing \\"
    rest = [word for part in cut_off for word in part.words]
    if set(map(flag_for, REQUIRED)) <= set(_flag_names(command.words)):
        return earlier, command, [f"{fault}, so the run never had {', '.join(_flag_names(rest))}"]
    # Megatron-LM would not start on so little, so this is a pasted list of flags.
    unexpanded = command.unexpanded.union(*(part.unexpanded for part in cut_off))
    joined = Command(command.line, [*command.words, *rest], unexpanded)
    return earlier, joined, [f"{fault}. It could not run so, and the later lines are read too"]


def _flag_names(words: list[str]) -> list[str]:
    return [match[1] or match[3] for match in map(_FLAG.fullmatch, words) if match]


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


def _arguments(
    flags: dict[str, list[str]], engine: Engine
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values by Megatron-LM's names, and the flags that it does not have."""
    arguments = OLDER_ARGUMENTS | engine.arguments
    names = {flag: name for name, argument in arguments.items() for flag in argument.flags}
    given: dict[str, Any] = {}
    unknown: dict[str, Any] = {}
    for flag, texts in flags.items():
        if name := names.get(flag):
            given[name] = _value(flag, texts, arguments[name])
        else:
            unknown[flag] = " ".join(texts) or True
    return given, unknown


def _texts_by_flag(words: list[str]) -> dict[str, list[str]]:
    """Return the words that follow each flag. Of a flag that is repeated, the last counts."""
    flags: dict[str, list[str]] = {}
    for word in words:
        if match := _FLAG.fullmatch(word):
            flag, value = match[1] or match[3], match[2] if match[1] else match[4] or None
            flags.pop(flag, None)
            flags[flag] = [] if value is None else [value]
        elif flags:
            flags[flag].append(word)
        else:
            raise RecipeError("the word after the script is no flag")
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
        raise RecipeError(f"{flag} takes {number}") from None
    return values if argument.takes_list else values[0]


IMPORTER = Importer("a Megatron-LM command", recognizes, read)
