"""The forms that a row can have, and the clean row that each becomes.

A clean row has `messages`, or `prompt` and `completion`, or `text`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_turns
else:
    import job_turns

Row = dict[str, Any]
Columns = tuple[str, ...]

_CHATS = (("messages",), ("conversation",), ("conversations",))
_ALPACA = (("instruction", "output"), ("instruction", "response"))
SQUAD_COLUMNS = ("input", "output")
"""The recipes name these columns, so a config that has them says nothing of a user's data."""
_PAIRS = (("prompt", "completion"), *_ALPACA, SQUAD_COLUMNS)
_IMAGES = ("images", "image")
_OTHER_MEDIA = ("video", "videos", "audio", "audios")
_OF_A_CHAT = ("system", "tools", "functions", "chat_template_kwargs", *_IMAGES)
_OF_ALPACA = ("input", "context", "history", "text")  # Its text only repeats the others.
_BOOKKEEPING = frozenset((
    "id", "idx", "index", "uid", "uuid", "hash", "source", "dataset", "split", "category", "topic",
    "domain", "lang", "language", "license", "url", "date", "timestamp", "created_at", "meta",
    "metadata", "__index_level_0__",
))  # fmt: skip


class Form:
    """The form of a data set's first row, which all of its rows must have."""

    def __init__(self, first: Row, dataset: dict[str, Any]) -> None:
        self._takes_images = dataset["kind"] == "vision"
        self.is_text = dataset["kind"] == "pretrain"
        own = (dataset.get("prompt_column"), dataset.get("completion_column"))
        named: list[Any] = [own] if all(own) and own != SQUAD_COLUMNS else []
        if self.is_text:
            self.columns: Columns = _text_column(first, dataset["text_column"])
        else:
            self.columns = _columns(first, [*named, *_CHATS, *_PAIRS])
        self.is_alpaca = self.columns in _ALPACA and self.columns not in named
        is_pair = len(self.columns) == 2 and isinstance(first[self.columns[0]], str)
        self.may_be_plain = is_pair and not self._takes_images
        """Whether a tokenizer that has no chat template can do without one."""
        self.is_chat = not self.is_text and (
            not self.may_be_plain or self.is_alpaca or "system" in first or "tools" in first
        )
        self._used = {*self.columns, *(() if self.is_text else _OF_A_CHAT)}
        self._used.update(_OF_ALPACA if self.is_alpaca else ())
        self._has_separator = bool(dataset.get("separator"))
        self.fused_words = False
        """Whether some prompt was seen to run into its completion in the middle of a word."""
        self.unused: set[str] = set()
        """The columns, and the keys of turns, that were seen and could bear on what is learnt."""

    def __str__(self) -> str:
        return "chats" if self.is_chat else " and ".join(self.columns)

    def clean(self, row: Row, folder: Path) -> Row:
        """Return the clean row, or raise ValueError. The paths of images start at `folder`."""
        if missing := [column for column in self.columns if row.get(column) is None]:
            raise ValueError(f"it lacks {' and '.join(missing)}, which the first row has")
        for column in row.keys() - self._used - _BOOKKEEPING:
            if row[column] not in (None, "", []) and not column.endswith("_id"):
                self.unused.add(column)
        if self.is_text:
            return {"text": _text(row, self.columns[0])}
        refused = _OTHER_MEDIA if self._takes_images else (*_OTHER_MEDIA, *_IMAGES)
        if media := [column for column in refused if row.get(column)]:
            reads = "images" if self._takes_images else "text"
            raise ValueError(f"it has {media[0]}, and this model reads only {reads}")
        if len(self.columns) == 2 and row.get("instruction") and "instruction" not in self.columns:
            raise ValueError(
                f"its instruction would be left out. Join it to {self.columns[0]}, or give the "
                "first row an instruction too"
            )
        if self.is_chat:
            return self._chat(row, folder)
        if of_a_chat := next(filter(row.get, _OF_A_CHAT), None):
            raise ValueError(
                f"its {of_a_chat} would make it a chat, and the first row is plain text. Give the "
                "first row the column system, which may be empty"
            )
        prompt, completion = (_text(row, column) for column in self.columns)
        if not completion.strip():
            raise ValueError(f"its {self.columns[1]} is empty, so it has nothing to learn from")
        seam = prompt[-1:] + completion[0]
        self.fused_words |= (
            len(seam) == 2 and seam.isascii() and seam.isalnum() and not self._has_separator
        )
        return {"prompt": prompt, "completion": completion}

    def _chat(self, row: Row, folder: Path) -> Row:
        given = self._turns(row)
        turns = job_turns.clean(given, self.columns[0])
        for turn in given:
            self.unused.update(f"{key} (in turns)" for key in turn.keys() - job_turns.KNOWN_KEYS)
        if turns and row.get("system"):
            turns = _with_system(turns, _text(row, "system"))
        if not self._takes_images:
            turns = list(map(job_turns.as_text, turns))
        elif any("weight" in turn for turn in turns):
            raise ValueError(
                "one of its answers is not to be learnt, and a vision model learns all"
            )
        elif turns:
            images: Any = next(filter(None, map(row.get, _IMAGES)), [])
            job_turns.place_images(turns, images if isinstance(images, list) else [images], folder)
        if not any(map(job_turns.is_learnt, turns)):
            is_empty = len(self.columns) == 2 and not row[self.columns[1]]
            cause = f": its {self.columns[1]} is empty" if is_empty else _of_preferences(row)
            raise ValueError(f"it has no assistant's turn to learn from{cause}")
        chat: Row = {"messages": turns}
        if tools := job_turns.tools(row.get("tools") or row.get("functions") or []):
            chat["tools"] = tools
        if options := row.get("chat_template_kwargs"):
            chat["chat_template_kwargs"] = options
        return chat

    def _turns(self, row: Row) -> Any:
        if len(self.columns) == 1:
            return row[self.columns[0]]
        if self.is_alpaca:
            return _alpaca_turns(row, self.columns)
        asked, answered = (
            row[column] if isinstance(row[column], list) else [_turn(role, _text(row, column))]
            for role, column in zip(("user", "assistant"), self.columns, strict=True)
        )
        # Only the completion is learnt, whatever answers the prompt holds.
        unlearnt = [turn | {"weight": 0} if isinstance(turn, dict) else turn for turn in asked]
        return unlearnt + answered


def _turn(role: str, text: str) -> Row:
    return {"role": role, "content": text}


def _text(row: Row, column: str) -> str:
    if not isinstance(text := row[column], str):
        raise ValueError(f"{column} must be text")
    return text


def _alpaca_turns(row: Row, columns: Columns) -> list[Row]:
    asked = [_text(row, name) for name in (columns[0], "input", "context") if row.get(name)]
    exchanges = [*(row.get("history") or ()), ["\n\n".join(asked), _text(row, columns[1])]]
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in exchanges):
        raise ValueError("history must be a list of [question, answer] pairs")
    turns = []
    for question, answer in exchanges:
        turns += [_turn("user", question), _turn("assistant", answer)]
    return turns


def _with_system(turns: list[Row], text: str) -> list[Row]:
    if turns[0]["role"] != "system":
        return [*job_turns.clean([_turn("system", text)], "system"), *turns]
    if job_turns.text_of(turns[0]) != text:
        raise ValueError("it has a system turn, and another text in the column system")
    return turns


def _columns(row: Row, forms: list[Columns]) -> Columns:
    for form in forms:
        if all(row.get(column) is not None for column in form):
            return form
    if "chosen" not in row:  # A row with half of a pair most likely meant that pair.
        for form in (*forms[:1], SQUAD_COLUMNS, *_PAIRS):
            lacking = [column for column in form if column not in row]
            if len(form) == 2 and len(lacking) == 1:
                raise ValueError(f"it lacks {lacking[0]}, and has {_names(row)}")
    raise ValueError(
        "it needs messages, or prompt and completion, or instruction and output, and has "
        f"{_names(row)}. dataset.prompt_column and dataset.completion_column name other columns"
        + (". To train on rows of text, give --task pretrain" if "text" in row else "")
        + _of_preferences(row)
    )


def _of_preferences(row: Row) -> str:
    if "chosen" in row:
        return ". Training on preferences (chosen and rejected) is not supported"
    return ""


def _text_column(row: Row, column: str) -> Columns:
    if column not in row:
        raise ValueError(
            f"pretraining needs the column {column}, and it has {_names(row)}. "
            "dataset.text_column names another; to fine-tune, give --task sft or --task lora"
        )
    return (column,)


def _names(row: Row) -> str:
    return ", ".join(list(row)[:8]) or "nothing"
