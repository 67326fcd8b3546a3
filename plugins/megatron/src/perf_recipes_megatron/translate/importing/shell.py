"""Splitting a script into commands and words, as bash would. Nothing is expanded or run."""

import re
from collections.abc import Iterator

import attrs

from perf_recipes import RecipeError

_QUOTES = r"""'[^']*' | "(?:[^"\\]|\\.)*" """
_TOKEN = re.compile(
    rf"""
    (?P<blank> [^\S\n]+ | \\\n | \\[ \t]*\Z | \\[ \t]+(?=[\n\#]) | \#[^\n]* | `\#[^`]*` )
    | (?P<text> <[^\s<>]+>(?!\S) )  # A token such as <eos>, whose quotes `echo` has removed.
    | (?P<process> [<>]\([^()\n]*\) )  # It stands for a file, as in `> >(tee log)`.
    | (?P<redirection> \d*(?:<<<|<<-|<<|>>|>&|<&|>\||<>|>|<) | &>>? )
    | (?P<separator> && | \|\| | \|& | [\n;|&] )
    | (?P<word> (?: {_QUOTES} | \\(?![ \t]+\n). | [^\s'"\\;|&<>] )+ )
    """,
    re.DOTALL | re.VERBOSE,
)
# `echo` also removes the quotes around a pipeline's layout, whose bars are then no pipes.
_FLAG_OF_A_LAYOUT = re.compile(r"--[\w-]+-(layout|pattern)(=|$)")
_REST_OF_A_LAYOUT = re.compile(r"\|[\w|()*,/-]*(?![^\s;])")
_QUOTED = re.compile(rf"{_QUOTES} | \\.", re.DOTALL | re.VERBOSE)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_EXPANSION_OR_ARRAY = re.compile(r"[$`]|^\w+\+?=\(")
_PATTERN_OF_PATHS = re.compile(r"(^|=)~|/[^*?]{0,255}[*?]|\{[\w./-]*(,|\.\.)[\w,./-]*\}")
_KEYWORDS = ("if", "for", "while", "until", "case", "function", "source", ".", "eval")
_PROMPTS = ("$", "+")  # The second is from `set -x`.
_NOT_EXPANDED = (
    "this script has variables or branches (line {}), and nothing here runs a shell. Put `echo` "
    "before its torchrun or python, run it, and import what it prints. Or import the run's log"
)


@attrs.define
class Command:
    line: int
    """The number of the line on which it starts."""
    words: list[str] = attrs.Factory(list)
    """Without their quotes, and without redirections."""
    unexpanded: set[str] = attrs.Factory(set)
    """The words in which bash would expand a ~, braces or a wildcard."""


def split_commands(script: str, wanted: re.Pattern[str]) -> list[Command]:
    """Return a script's commands. Refuses a script whose meaning needs a shell.

    A here-document is data, and is passed over, unless `wanted` is found in it.
    No error quotes the script, which may hold secrets.
    """
    commands: list[Command] = []
    command, is_redirected = None, False
    for kind, token, line in _tokens(script.replace("\N{NO-BREAK SPACE}", " "), wanted):
        if kind == "separator":
            command, is_redirected = None, False
        elif kind == "redirection":
            is_redirected = True
        elif is_redirected:
            is_redirected = False  # This is the file, and the command goes on after it.
        elif command or token not in _PROMPTS:
            starts_block = not command and (token in _KEYWORDS or token.startswith("("))
            if starts_block or _needs_expanding(token):
                raise RecipeError(_NOT_EXPANDED.format(line))
            if not command:
                commands.append(command := Command(line))
            command.words.append(_unquoted(token))
            if _PATTERN_OF_PATHS.search(_QUOTED.sub("_", token)):
                command.unexpanded.add(command.words[-1])
    return commands


def _tokens(script: str, wanted: re.Pattern[str]) -> Iterator[tuple[str, str, int]]:
    """Yield the kind, the text and the line of each word and operator."""
    position, line, previous = 0, 1, ""
    delimiters: list[str] = []  # Of the here-documents that start on the next line.
    while position < len(script):
        if not (match := _TOKEN.match(script, position)):
            raise RecipeError(f"a quote on line {line} is never closed")
        kind, end = str(match.lastgroup), match.end()
        is_layout = _FLAG_OF_A_LAYOUT.match(previous) or _FLAG_OF_A_LAYOUT.match(match[0])
        is_bare_word = kind == "word" and not _QUOTED.search(match[0])
        if is_bare_word and is_layout and (rest := _REST_OF_A_LAYOUT.match(script, end)):
            end = rest.end()
        token = script[position:end]
        if kind == "word" and previous in ("<<", "<<-"):
            delimiters.append(_unquoted(token))
        while token == "\n" and delimiters:
            end = _after_here_document(script, end, delimiters.pop(0), wanted)
        if kind != "blank":
            yield kind, token, line
            previous = token
        line += script.count("\n", position, end)
        position = end


def _after_here_document(script: str, start: int, delimiter: str, wanted: re.Pattern[str]) -> int:
    """Return where reading goes on."""
    last_line = re.compile(rf"^\t*{re.escape(delimiter)}$\n?", re.MULTILINE).search(script, start)
    end = last_line.end() if last_line else len(script)
    return start if wanted.search(script, start, end) else end


def _needs_expanding(token: str) -> bool:
    """Bash expands nothing in single quotes or after a backslash. In double quotes, it does."""

    def expandable(quoted: re.Match[str]) -> str:
        return _ESCAPE_IN_DOUBLE_QUOTES.sub("", quoted[0]) if quoted[0].startswith('"') else "_"

    return bool(_EXPANSION_OR_ARRAY.search(_QUOTED.sub(expandable, token)))


def _unquoted(token: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        text = quoted[0]
        if text.startswith("\\"):
            return text[1].replace("\n", "")
        return _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", text[1:-1]) if text[0] == '"' else text[1:-1]

    return _QUOTED.sub(content, token)
