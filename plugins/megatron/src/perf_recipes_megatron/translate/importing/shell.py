"""Splitting a script into commands and words, as a shell would. Nothing is expanded or run."""

import re
import shlex

from perf_recipes import RecipeError

_TOKEN = re.compile(
    r"""
    \#[^\n]*                                               # A comment,
    | \n                                                   # a line's end,
    | (?: '[^']*' | "(?:[^"\\]|\\.)*" | \\. | [^\s'"\\] )+ # a word with its quotes and escapes,
    | ['"]                                                 # or a quote that is never closed.
    """,
    re.DOTALL | re.VERBOSE,
)
# A shell expands nothing in single quotes or after a backslash. In double quotes, it does.
_QUOTED = re.compile(r"""'[^']*'|\\.|(?P<double>"(?:[^"\\]|\\.)*")""", re.DOTALL)
_EXPANSION_OR_ARRAY = re.compile(r"[$`]|^\w+\+?=\(")
_LINE_CONTINUATION = re.compile(r"\\[ \t]*(\n|$)")
_REDIRECTION = re.compile(r"[\d&]?[<>]")
_SEPARATORS = ("\n", ";", "&&", "||", "|", "|&", "&")
_KEYWORDS = ("if", "for", "while", "until", "case", "function", "source", ".", "eval")
_PROMPTS = ("$", "+")  # The second is from `set -x`.
_NOT_EXPANDED = (
    "this script has variables or branches ({}), and nothing here runs a shell. Put `echo` before "
    "its torchrun or python, run it, and import what it prints. Or import the run's log"
)


def split_commands(script: str) -> list[list[str]]:
    """Return the words of each command. Refuses a script whose meaning needs a shell."""
    commands: list[list[str]] = [[]]
    script = _LINE_CONTINUATION.sub(" ", script.replace("\N{NO-BREAK SPACE}", " "))
    for token in _TOKEN.findall(script):
        starts_command = not commands[-1]
        if token in ("'", '"'):
            raise RecipeError(f"a quote {token} is never closed")
        if token.startswith("#") or (starts_command and token in _PROMPTS):
            continue
        if (starts_command and token in _KEYWORDS) or _needs_expanding(token):
            raise RecipeError(_NOT_EXPANDED.format(token[:40]))
        if token not in _SEPARATORS:
            if starts_command and token.startswith("--") and len(commands) > 1:
                commands.pop()  # Flags on lines of their own, whose backslashes were lost.
            commands[-1] += shlex.split(token.removesuffix(";"))
        if commands[-1] and (token in _SEPARATORS or token.endswith(";")):
            commands.append([])
    return [words for words in commands if words]


def _needs_expanding(token: str) -> bool:
    return bool(_EXPANSION_OR_ARRAY.search(_QUOTED.sub(r"\g<double>", token)))


def is_redirection(word: str) -> bool:
    if word.endswith(">"):  # A value such as <eos> is none.
        return word in (">", ">>", "2>", "&>")
    return bool(_REDIRECTION.match(word))
