"""A chat's turns, from the spellings that people use to the one that chat templates read."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Any

Turn = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""Each chat template reads one of these."""
_WEIGHT_KEYS = ("weight", "loss", "train", "training")
KNOWN_KEYS = frozenset((
    "role", "from", "content", "value", "tool_calls", "function_call", "tool_call_id", "name", "id",
    *REASONING_KEYS, *_WEIGHT_KEYS,
))  # fmt: skip
_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
_CALLING_ROLES = ("function_call", "tool_call")
_OTHER_NAMES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "bot": "assistant",
    "observation": "tool",
    "tool_response": "tool",
    "function_response": "tool",
    "function": "tool",
}
_IMAGE_MARK = re.compile(r"<image>\n?")


def clean(given: Any, column: str) -> list[Turn]:
    """Return the turns, each with a list of parts as content, and `weight` 0 if not learnt."""
    if not isinstance(given, list):
        raise ValueError(f"{column} must be a list of turns")
    turns: list[Turn] = []
    for turn in map(_turn, given):
        # A call that has a turn of its own belongs to what the assistant said just before it.
        if turn.pop("is_call", False) and turns and _continues(turns[-1], turn):
            turns[-1]["tool_calls"] = [*turns[-1].get("tool_calls", ()), *turn["tool_calls"]]
        else:
            turns.append(turn)
    return turns


def _continues(earlier: Turn, call: Turn) -> bool:
    return earlier["role"] == "assistant" and earlier.get("weight") == call.get("weight")


def _turn(given: Any) -> Turn:
    if not isinstance(given, dict) or not ("role" in given or "from" in given):
        raise ValueError("a turn lacks role")
    turn = {key: value for key, value in given.items() if value is not None}
    role = str(turn.pop("from", None) or turn.get("role")).strip().lower()
    content = turn.pop("value", turn.get("content"))
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    if role in _CALLING_ROLES:
        calls = content or calls
        role, content = "assistant", ""
        turn["is_call"] = True
        if not calls:
            raise ValueError("a tool call is empty")
    turn["role"] = _OTHER_NAMES.get(role, role)
    if turn["role"] not in _ROLES:
        raise ValueError(f"a turn's role is {turn['role']!r}, not one of {', '.join(_ROLES)}")
    if content is None and not calls:
        raise ValueError("a turn lacks content")
    turn["content"] = _parts(content or "")
    if calls:
        turn["tool_calls"] = [_tool_call(call) for call in _listed(calls, "a tool call")]
    if reasoning := next(filter(None, map(turn.get, REASONING_KEYS)), None):
        if not isinstance(reasoning, str):
            raise ValueError("a turn's reasoning must be text")
        turn |= dict.fromkeys(REASONING_KEYS, reasoning)
    weights = {key: turn.pop(key) for key in _WEIGHT_KEYS if key in turn}
    for key, weight in weights.items():
        if weight not in (0, 1):
            raise ValueError(f"a turn's {key} is {weight!r}; a turn is learnt (1) or not (0)")
        if not weight and turn["role"] == "assistant":
            turn["weight"] = 0
    return turn


def _parts(content: Any) -> list[dict[str, Any]]:
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    for part in parts:
        is_text = isinstance(part, dict) and part.get("type") == "text"
        if not isinstance(part, dict) or (is_text and not isinstance(part.get("text"), str)):
            raise ValueError("a turn's content must be text")
    # Templates tell a part's kind by the keys that it has.
    return [{key: value for key, value in part.items() if value is not None} for part in parts]


def _listed(value: Any, what: str) -> list[dict[str, Any]]:
    """Return a list of objects, given one or several, or their JSON as text."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(f"{what} is not JSON ({error.msg})") from None
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{what} must be a JSON object")
    return items


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    if not isinstance(function, dict) or not function.get("name"):
        raise ValueError("a tool call lacks the function's name")
    given = function.get("arguments") or function.get("parameters") or {}
    if len(arguments := _listed(given, "a tool call's arguments")) != 1:
        raise ValueError("a tool call's arguments must be one JSON object")
    named = {"id": call["id"]} if call.get("id") else {}
    function = {"name": function["name"], "arguments": arguments[0]}
    return {**named, "type": "function", "function": function}


def tools(given: Any) -> list[dict[str, Any]]:
    """Return a chat's tools as templates expect them. ShareGPT has them bare, as JSON text."""
    listed = _listed(given, "tools")
    return [t if "function" in t else {"type": "function", "function": t} for t in listed]


def text_of(turn: Turn) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def is_learnt(turn: Turn) -> bool:
    says_something = text_of(turn).strip() or turn.get("tool_calls")
    return turn["role"] == "assistant" and turn.get("weight", 1) and bool(says_something)


def as_text(turn: Turn) -> Turn:
    if kinds := [part.get("type") for part in turn["content"] if part.get("type") != "text"]:
        hint = ""
        if kinds[0] in REASONING_KEYS:
            hint = "; put its reasoning in the turn's reasoning_content"
        raise ValueError(f"a turn holds {kinds[0]}, and this model reads only text{hint}")
    return turn | {"content": text_of(turn)}


def place_images(turns: list[Turn], images: list[Any], folder: Path) -> None:
    """A row's images go where `<image>` or an empty image part is, or before the first question."""
    for turn in turns:
        turn["content"] = [piece for part in turn["content"] for piece in _split_at_marks(part)]
    places = [part for turn in turns for part in turn["content"] if part.get("type") == "image"]
    empty = [part for part in places if "image" not in part]
    if images and not places:
        asking = next((turn for turn in turns if turn["role"] == "user"), turns[0])
        places = empty = [{"type": "image"} for _ in images]
        asking["content"] = [*places, *asking["content"]]
    if len(empty) != len(images):
        raise ValueError(f"its turns have {len(empty)} places for images, and it has {len(images)}")
    for part, image in zip(empty, images, strict=True):
        part["image"] = image
    for part in places:
        part["image"] = _source(part["image"], folder)


def _split_at_marks(part: dict[str, Any]) -> list[dict[str, Any]]:
    if part.get("type") in ("image", "image_url"):
        sources = [part.pop(key) for key in ("image", "image_url", "url", "path") if key in part]
        source = next(filter(None, sources), None)
        return [part | {"type": "image"} | ({"image": source} if source else {})]
    if part.get("type") != "text" or not part["text"]:
        return [part]
    pieces: list[dict[str, Any]] = []
    for text in _IMAGE_MARK.split(part["text"]):
        pieces += [{"type": "image"}, {"type": "text", "text": text}]
    return [piece for piece in pieces[1:] if piece.get("text") != ""]


def _source(image: Any, folder: Path) -> str:
    if isinstance(image, dict):  # As Hugging Face's data sets and OpenAI's API hold them.
        if isinstance(image.get("bytes"), bytes):
            return f"data:image;base64,{base64.b64encode(image['bytes']).decode()}"
        image = image.get("path") or image.get("url")
    if not isinstance(image, str):
        raise ValueError("an image must be a path or a URL")
    if image.startswith(("http://", "https://", "data:")):
        return image
    path = str(folder.absolute() / image.removeprefix("file://"))
    if not os.path.isfile(path):
        raise ValueError(f"its image {path} is missing")
    return path
