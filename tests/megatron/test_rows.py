"""Data as people keep it gives the same clean rows."""

import gzip
import json
from pathlib import Path

import pytest

from perf_recipes import registry, tuning
from perf_recipes_megatron.in_job import job_data, job_forms
from perf_recipes_megatron.in_job.job_files import DataError
from perf_recipes_megatron.in_job.job_rows import Rows
from perf_recipes_preflight import for_training
from reference import LLAMA_8B


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(words):
    return {"type": "text", "text": words}


def read(path, kind="sft"):
    rows = Rows({"dataset_root": path, "kind": kind})
    return [row for _, row in rows.read(rows.training)], rows.remarks()


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "cat.png").touch()

    def run(row, kind="sft"):
        (tmp_path / "rows.jsonl").write_text(json.dumps(row))
        (cleaned,), remarks = read(tmp_path / "rows.jsonl", kind)
        return cleaned, remarks

    return run


SYSTEM = {"role": "system", "content": "s"}
CALL = {"type": "function", "function": {"name": "w", "arguments": {"city": "Oslo"}}}
CALLED = [user("q"), assistant("", tool_calls=[CALL]), {"role": "tool", "content": "sun"}, assistant("a")]  # fmt: skip
SPELT = json.dumps(CALL["function"])


@pytest.mark.parametrize(
    ("row", "turns"),
    [
        ({"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}], "system": "s"}, [SYSTEM, user("q"), assistant("a")]),
        ({"instruction": "q", "input": "i", "output": "a", "text": "q i a"}, [user("q\n\ni"), assistant("a")]),
        ({"instruction": "q", "input": "", "output": "a", "system": "s", "history": [["h", "b"]]}, [SYSTEM, user("h"), assistant("b"), user("q"), assistant("a")]),
        ({"system": "s", "prompt": "q", "completion": "a"}, [SYSTEM, user("q"), assistant("a")]),
        ({"prompt": [user("h"), assistant("b"), user("q")], "completion": [assistant("a")]}, [user("h"), assistant("b", weight=0), user("q"), assistant("a")]),
        ({"messages": [user("h"), assistant("b", loss=False), user("q"), assistant("a", weight=1)]}, [user("h"), assistant("b", weight=0), user("q"), assistant("a")]),
        ({"conversations": [{"from": f, "value": v} for f, v in {"human": "q", "function_call": SPELT, "observation": "sun", "gpt": "a"}.items()]}, CALLED),
        ({"messages": [{"role": r, "content": c} for r, c in {"user": "q", "tool_call": SPELT, "tool_response": "sun", "assistant": "a"}.items()]}, CALLED),
        ({"messages": [user("q"), assistant(None, function_call={"name": "w", "arguments": '{"city": "Oslo"}'}), *CALLED[2:]]}, CALLED),
    ],
)  # fmt: skip
def test_each_form_of_chat(clean, row, turns):
    assert clean(row) == ({"messages": turns}, [])


TOOL = {"type": "function", "function": {"name": "w"}}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}], "tools": '[{"name": "w"}]'},
        {"messages": [user("q"), assistant("a")], "functions": [{"name": "w"}]},
        {"instruction": "q", "output": "a", "tools": [TOOL]},
        {"prompt": "q", "completion": "a", "tools": [TOOL]},
    ],
)  # fmt: skip
def test_the_files_for_training_have_a_chats_roles_system_and_tools(tmp_path, row):
    """Bridge's conversation_processing.py takes `human` for the user and `gpt` for the assistant,
    and passes a row's `tools` to the chat template."""
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(row | {'system': 's'})}\n" * 2)
    rows = Rows({"dataset_root": tmp_path / "rows.jsonl", "kind": "sft"})
    rows.write(tmp_path, rows.check())
    for name in ("training.jsonl", "validation.jsonl"):
        written = json.loads((tmp_path / name).read_text())
        assert written["messages"] == [SYSTEM, user("q"), assistant("a")]
        assert written["tools"] == [TOOL]


def test_a_pair_with_tools_is_a_chat(clean):
    row, _ = clean({"prompt": "q", "completion": "a", "tools": [TOOL]})
    assert row == {"messages": [user("q"), assistant("a")], "tools": [TOOL]}


def test_a_chats_options_for_its_template_are_kept(clean):
    options = {"enable_thinking": False}
    row, _ = clean({"messages": [user("q"), assistant("a")], "chat_template_kwargs": options})
    assert row["chat_template_kwargs"] == options


def test_reasoning_is_given_under_the_key_of_each_template(clean):
    row, _ = clean({"messages": [user("q"), assistant("a", reasoning="hm")]})
    assert row["messages"][1]["reasoning_content"] == "hm"
    assert row["messages"][1]["thinking"] == "hm"


def test_a_tool_call_keeps_its_id(clean):
    row, _ = clean({"messages": [user("q"), assistant("", tool_calls=[CALL | {"id": "c1"}])]})
    assert row["messages"][1]["tool_calls"][0]["id"] == "c1"


def test_two_different_system_texts_are_refused(clean):
    turns = [SYSTEM, user("q"), assistant("a")]
    assert clean({"messages": turns, "system": "s"})[0] == {"messages": turns}
    with pytest.raises(DataError, match="another text in the column system"):
        clean({"messages": turns, "system": "other"})


def test_no_more_than_a_thousand_rows_are_held_out(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"prompt": "q ", "completion": "a"}\n' * 20_040)
    counts = Rows({"dataset_root": tmp_path / "rows.jsonl", "kind": "sft"}).check()
    assert counts.validation == 1000
    assert counts.training == 19_040


def test_the_jobs_copies_of_our_defaults_are_current():
    """A job cannot import our packages, so it has these values a second time."""
    squad = tuning.squad_dataset()
    columns = (squad.prompt_column, squad.completion_column)
    assert columns == job_forms.SQUAD_COLUMNS
    assert for_training(registry.get(LLAMA_8B), "/corpus").dataset.split == job_data.USUAL_SPLIT


def test_tools_and_the_text_of_a_pair_are_kept(clean):
    row, _ = clean({"messages": CALLED, "tools": '[{"name": "w"}]'})
    assert row["tools"] == [{"type": "function", "function": {"name": "w"}}]
    assert clean({"input": " q\n", "output": "  a "})[0] == {"prompt": " q\n", "completion": "  a "}


@pytest.mark.parametrize(
    "row",
    [
        {"image": "cat.png", "conversations": [{"from": "human", "value": "<image>\nq"}, {"from": "gpt", "value": "a"}]},
        {"images": ["cat.png"], "messages": [user("<image>q"), assistant("a")]},
        {"images": ["cat.png"], "messages": [user("q"), assistant("a")]},
        {"images": [{"path": "cat.png"}], "messages": [user([{"type": "image", "text": None}, text("q")]), assistant("a")]},
        {"messages": [user([{"type": "image_url", "image_url": {"url": "cat.png"}}, text("q")]), assistant("a")]},
        {"image": "cat.png", "prompt": "q", "completion": "a"},
    ],
)  # fmt: skip
def test_each_form_of_image(clean, tmp_path, row):
    image = {"type": "image", "image": str(tmp_path / "cat.png")}
    assert clean(row, "vision") == ({"messages": [user([image, text("q")]), assistant([text("a")])]}, [])  # fmt: skip


@pytest.mark.parametrize(
    ("columns", "said"),
    [
        ({"images": ["nowhere.png"]}, "line 1: its image .*nowhere.png is missing"),
        ({}, "1 places for images, and it has 0"),
        ({"images": ["cat.png"] * 2}, "1 places for images, and it has 2"),
        ({"images": ["cat.png"], "videos": ["a.mp4"]}, "it has videos"),
    ],
)
def test_no_image_is_dropped(clean, columns, said):
    with pytest.raises(DataError, match=said):
        clean({"messages": [user("<image>q"), assistant("a")], **columns}, "vision")


def test_what_is_not_used_is_named(clean):
    row = {"messages": [user("q"), assistant("a", rating=1)], "label": False, "weight": 2, "id": 7}
    (remark,) = clean(row)[1]
    assert "has label, rating (in turns), weight, which" in remark


def test_each_kind_of_file_gives_the_same_rows(tmp_path):
    # More than one block of the reader, so that rows lie across the blocks' ends.
    rows = [{"prompt": f"[é {number}]" * 300, "completion": "]"} for number in range(900)]
    lines = "\n".join(map(json.dumps, rows)).encode()
    array = ("\ufeff\r\n" + json.dumps(rows, indent=1, ensure_ascii=False)).encode()
    files = {"a.jsonl": lines, "b.json": lines, "c.json": array}
    files |= {"d.jsonl.gz": gzip.compress(lines), "e.json.gz": gzip.compress(array)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert read(tmp_path / name)[0] == rows, name
    (tmp_path / "test.jsonl").touch()
    (tmp_path / "dataset_info.json").write_text("{}")
    assert read(tmp_path) == (rows * len(files), ["These files are not read: test.jsonl."])
    (tmp_path / "cut.gz").write_bytes(files["d.jsonl.gz"][:-9])
    with pytest.raises(DataError, match=r"cut\.gz cannot be read"):
        read(Path(tmp_path, "cut.gz"))


def test_a_files_name_says_what_it_is_for(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("chat_train.jsonl", "unit_test_gen.jsonl", "chat-val.json", "testset.jsonl", "e.csv", "more/a.jsonl"):  # fmt: skip
        (tmp_path / name).write_text(json.dumps({"prompt": f"{name}:", "completion": "a"}))
    rows, remarks = read(tmp_path)
    assert [row["prompt"] for row in rows] == ["chat_train.jsonl:", "unit_test_gen.jsonl:"]
    assert remarks == ["Validation reads chat-val.json.", "These files are not read: e.csv, more, testset.jsonl."]  # fmt: skip


def test_plain_text_and_chats_do_not_mix(clean, tmp_path):
    assert "in the middle of a word" in clean({"prompt": "q", "completion": "a"})[1][0]
    with (tmp_path / "rows.jsonl").open("a") as file:
        file.write('\n{"prompt": "q", "completion": "a", "system": "s"}')
    with pytest.raises(DataError, match="line 2: its system would make it a chat"):
        read(tmp_path / "rows.jsonl")
