"""Turning a clean row into tokens, and marking the ones that are learnt."""

import itertools
import json
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_turns, job_vocabulary
else:
    import job_turns
    import job_vocabulary

Row = dict[str, Any]
_LONGEST_SHOWN = 600


class Sample(NamedTuple):
    tokens: list[int]
    is_learnt: list[bool]
    hides_reasoning: bool = False
    """Whether the chat template has left out the reasoning of an earlier turn."""


class Sampler:
    """Makes a sample of a row. Raises ValueError for a row that the tokenizer cannot serve."""

    def __init__(self, tokenizer: Any, settings: dict[str, Any], *, may_be_plain: bool) -> None:
        from megatron.bridge.data.conversation_processing import get_processor_tokenizer

        self._tokenizer, self.inner = tokenizer, get_processor_tokenizer(tokenizer)
        self._name, self._may_be_plain = settings["tokenizer"]["tokenizer_model"], may_be_plain
        self._loss_mode = settings["dataset"]["loss_mode"] or "assistant"
        self._separator = settings["dataset"]["separator"] or ""
        self._vocab_size = settings["model"]["vocab_size"]

    def __call__(self, row: Row) -> Sample:
        sample = self._sample(row)
        job_vocabulary.require_known(max(sample.tokens), self._vocab_size)
        return sample

    def _sample(self, row: Row) -> Sample:
        if "text" in row:
            tokens = [*self._tokenizer.tokenize(row["text"]), self._tokenizer.eod]
            return Sample(tokens, [True] * len(tokens))
        if "prompt" in row:
            return self._pair(row["prompt"], row["completion"])
        if getattr(self.inner, "chat_template", None):
            return self._chat(row)
        if not self._may_be_plain or row.get("tools"):
            raise ValueError(
                f"it is a chat, and the tokenizer {self._name} has no chat template.\n  fix: give "
                "--tokenizer one that has, such as that of the model's Instruct version"
            )
        *asked, answer = (turn["content"] for turn in row["messages"])
        return self._pair("".join(f"{text}\n\n" for text in asked), answer)

    def _encode(self, text: str) -> list[int]:
        """Tokenize a text, with the tokenizer's start tokens but without its end token."""
        if not hasattr(self.inner, "added_tokens_decoder"):  # It is not Hugging Face's.
            return list(self._tokenizer.tokenize(text))
        tokens = list(self.inner.encode(text))
        return tokens[:-1] if tokens[-1:] == [self._tokenizer.eod] else tokens

    def _pair(self, prompt: str, completion: str) -> Sample:
        is_spaced = self._separator == " " and (prompt[-1:].isspace() or completion[0].isspace())
        whole = prompt + ("" if is_spaced else self._separator) + completion
        tokens = [*self._encode(whole), self._tokenizer.eod]
        # A token that spans the prompt's end and the completion's start is learnt.
        pairs = zip(tokens, [] if self._loss_mode == "full" else self._encode(prompt), strict=False)
        asked = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        return Sample(tokens, [index >= asked for index in range(len(tokens))])

    def _chat(self, row: Row) -> Sample:
        from megatron.bridge.data.conversation_processing import tokenize_chat_example

        hides_reasoning = require_rendered(row, self.inner, self._name)
        try:
            chat = tokenize_chat_example(
                row, self._tokenizer, loss_mode=self._loss_mode, warn_on_all_masked=False
            )
            tokens, mask = chat.input_ids.tolist(), chat.assistant_mask.tolist()
        except ValueError as error:
            tokens, mask = self._between_marks(row, error)
        if any("weight" in turn for turn in row["messages"]):
            mask = self._without_unlearnt_turns(row, mask)
        if not any(mask):
            raise ValueError(f"no answer of it is found in the chat template of {self._name}")
        return Sample(tokens, mask, hides_reasoning)

    def _between_marks(self, row: Row, error: ValueError) -> tuple[list[int], list[bool]]:
        """The engine gives up where a template writes one turn as several, or rewrites old ones.

        Given no turns to count, it goes by the template's marks alone. That is safe as long as no
        turn's own text holds such a mark.
        """
        from megatron.bridge.data import conversation_processing as chats

        marks = chats.infer_assistant_mask_boundary_config(self._tokenizer)
        if marks is None:
            raise ValueError(
                f"the engine cannot tell the assistant's turns in the chat template of "
                f"{self._name}.\n  fix: put {{% generation %}} and {{% endgeneration %}} around "
                "them in the template"
            ) from None
        text = json.dumps(row, ensure_ascii=False)
        mark = self.inner.decode(marks.role_start_tokens["assistant"][:1])
        if self._loss_mode != "assistant" or mark in text:
            raise ValueError(f"the engine cannot tell where its answers are: {error}") from None
        tokens = chats.tokenize_chat_example(row, self._tokenizer, loss_mode="full").input_ids
        mask = chats._assistant_mask_from_boundary_config(tokens.tolist(), marks)
        return tokens.tolist(), [] if mask is None else mask.bool().tolist()

    def _without_unlearnt_turns(self, row: Row, mask: list[bool]) -> list[bool]:
        answers = [turn for turn in row["messages"] if turn["role"] == "assistant"]
        answers = answers[-1:] if self._loss_mode == "last_turn" else answers
        runs = [list(run) for _, run in itertools.groupby(mask)]
        learnt = [run for run in runs if run[0]]
        if self._loss_mode == "full" or len(learnt) != len(answers):
            raise ValueError(
                "one of its answers is not to be learnt, and cannot be told from the others under "
                f"dataset.loss_mode={self._loss_mode} and the chat template of {self._name}"
            )
        for run, turn in zip(learnt, answers, strict=True):
            run[:] = ["weight" not in turn] * len(run)
        return [is_learnt for run in runs for is_learnt in run]

    def stop_token(self, sample: Sample) -> int | None:
        return stop_token(sample, self.inner)

    def shown(self, sample: Sample) -> str:
        decode = getattr(self.inner, "decode", self._tokenizer.detokenize)
        return shown(sample, decode)


def stop_token(sample: Sample, tokenizer: Any) -> int | None:
    """The special token that ends the last answer. A model must stop there as it generates."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    learnt = list(itertools.compress(sample.tokens, sample.is_learnt))
    return next((t for t in reversed(learnt[-2:]) if t in added and added[t].special), None)


def shown(sample: Sample, decode: Any) -> str:
    """Return a sample's text on one line, with the learnt tokens between [[ and ]]."""
    pieces = []
    pairs = zip(sample.tokens, sample.is_learnt, strict=True)
    for is_learnt, run in itertools.groupby(pairs, key=lambda pair: pair[1]):
        text = decode([token for token, _ in run])
        if len(text) > _LONGEST_SHOWN:
            text = f"{text[: _LONGEST_SHOWN // 2]} ... {text[-_LONGEST_SHOWN // 2 :]}"
        pieces.append(f"[[{text}]]" if is_learnt else text)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in "".join(pieces))


def require_rendered(row: Row, owner: Any, name: str) -> bool:
    """Refuse a chat if the template drops a part of it, as templates do with what they do not know.

    Returns whether it drops the reasoning of an earlier turn. Many do that on purpose, as the model
    will not see its old reasoning when it is used.
    """
    turns, own_tools = row["messages"], row.get("tools")

    def render(messages: list[Row], tools: Any = own_tools) -> str:
        options = row.get("chat_template_kwargs") or {}
        try:
            return str(owner.apply_chat_template(messages, tools=tools, tokenize=False, **options))
        except Exception as error:  # Templates raise their own kinds.
            cause = " ".join(str(error).split())[:300]
            raise ValueError(f"the chat template of {name} refuses it: {cause}") from None

    text = render(turns)
    last = max(index for index, turn in enumerate(turns) if turn["role"] == "assistant")

    def is_lost(index: int, change: Row) -> bool:
        """Whether the text stays the same when one turn is changed."""
        return render([*turns[:index], turns[index] | change, *turns[index + 1 :]]) == text

    lost, hides_reasoning = [], False
    for index, turn in enumerate(turns):
        for position, call in enumerate(calls := turn.get("tool_calls", [])):
            other = call | {"function": call["function"] | {"name": "another"}}
            if is_lost(index, {"tool_calls": [*calls[:position], other, *calls[position + 1 :]]}):
                lost.append("a tool call")
        if (reasoning := turn.get("reasoning_content")) and reasoning.strip() not in text:
            hides_reasoning = True
            if index == last:
                lost.append("the reasoning of its last answer")
        if turn["role"] not in ("user", "assistant") and (said := job_turns.text_of(turn).strip()):
            other_text = (
                [{"type": "text", "text": "?"}] if isinstance(turn["content"], list) else "?"
            )
            if said not in text and is_lost(index, {"content": other_text}):
                lost.append(f"the {turn['role']}'s turn")
    if own_tools and render(turns, None) == text:
        lost.append("its tools")
    if lost:
        raise ValueError(
            f"the chat template of {name} leaves out {' and '.join(dict.fromkeys(lost))}.\n  fix: "
            "give --tokenizer one whose template renders that, or write it into the turns' content"
        )
    return hides_reasoning
