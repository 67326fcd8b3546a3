"""The environment that a script gives to one of its commands."""

import re

from perf_recipes_megatron.translate.importing.shell import Command

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)


def environment_of(earlier: list[Command], launcher: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that a command gets, and the names that are set but not exported.

    `launcher` holds the command's own words, up to its script.
    """
    values: dict[str, str] = {}
    exported: set[str] = set()
    exports_all = False
    for command in earlier:
        program, *arguments = command.words
        assigned = _assignments(command.words)
        if program == "export" or (program in ("declare", "typeset") and "-x" in arguments):
            values |= assigned
            names = {argument.partition("=")[0] for argument in arguments}
            exported = exported - names if "-n" in arguments else exported | names
        elif program == "unset":
            values = {name: value for name, value in values.items() if name not in arguments}
            exported -= set(arguments)
        elif program == "set":
            for option in arguments:
                if re.fullmatch("[-+][b-z]*a[a-z]*", option):
                    exports_all = option.startswith("-")
        elif all(map(_ASSIGNMENT.fullmatch, command.words)):
            values |= assigned
            if exports_all:
                exported.update(assigned)
    environment = {name: value for name, value in values.items() if name in exported}
    environment |= _assignments(launcher)
    return environment, [name for name in values if name not in environment]


def _assignments(words: list[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}
