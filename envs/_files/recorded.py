"""Replies that the user already has, from both models, with their answers and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from escalate._base.errors import BadInput
from escalate._chat.messages import Message, Prompt, digest
from escalate._tasks import Environment, Episode, SingleTurn, Task
from escalate.envs._files.request import with_system
from escalate.envs._files.unread import SYSTEM_ALIASES, UnreadKeys
from escalate.envs._shared.rows import Row, label_in, read_rows, refuse_near_misses, scenario_in

MAX_SAMPLES = 1000
_FEWEST = {"weak": 1, "strong": 2}
_LISTS = [f"{side}{kind}" for side in _FEWEST for kind in ("", "_answers", "_correct")]
_VERDICTS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


@dataclass(frozen=True)
class _Recording:
    prompt: Prompt
    replies: dict[str, list[Message]]
    correct: dict[str, list[bool]]
    """Kept apart from the replies, so that verdicts never enter the store."""


class Recorded(Environment):
    single_turn = True

    def __init__(self, path: Path) -> None:
        self._rows: dict[str, _Recording] = {}
        self._given: set[str] | None = None
        self._unread = UnreadKeys(("system",), SYSTEM_ALIASES)
        self._tasks = read_rows(path, self._add)
        self._unread.warn(path)

    def tasks(self) -> list[Task]:
        return self._tasks

    def start(self, task: Task) -> Episode:
        row = self._rows[task.id]
        return SingleTurn(row.prompt, partial(_is_correct, row) if row.correct else None)

    def action(self, prompt: Prompt, reply: Message) -> object:
        return reply.get("answer")

    def recorded(self, task: str, side: Literal["weak", "strong"]) -> Sequence[Message]:
        return self._rows[task].replies[side]

    def _add(self, row: Row) -> Task:
        refuse_near_misses(row, ("id", "scenario", "prompt", *_LISTS))
        self._unread.check(row)
        if not (isinstance(text := row.get("prompt"), str) and text.strip()):
            raise BadInput("`prompt` should be the text that both models were shown")
        self._require_same_keys({key for key in _LISTS if row.get(key) is not None})
        messages = with_system(row, [{"role": "user", "content": text}])
        content = digest(*(message["content"] for message in messages))
        name = label_in(row, "id") or content[:12]
        if name in self._rows:
            raise BadInput(f"the task {name!r} is there twice. Give each row an `id` of its own")
        replies = {side: _replies(row, side) for side in _FEWEST}
        judged = [side for side in _FEWEST if row.get(f"{side}_correct") is not None]
        correct = {side: _verdicts(row, side) for side in judged}
        self._rows[name] = _Recording(Prompt(messages), replies, correct)
        return Task(name, scenario_in(row) or content)

    def _require_same_keys(self, given: set[str]) -> None:
        for kind in "answers", "correct":
            if (f"weak_{kind}" in given) != (f"strong_{kind}" in given):
                raise BadInput(f"give both `weak_{kind}` and `strong_{kind}`, or neither")
        self._given = self._given or given
        if odd := given ^ self._given:
            raise BadInput(f"`{min(odd)}` should be in every row, or in none")


def _replies(row: Row, side: str) -> list[Message]:
    texts = row.get(side)
    if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
        raise BadInput(f"`{side}` should be a list of reply texts")
    if not _FEWEST[side] <= len(texts) <= MAX_SAMPLES:
        raise BadInput(f"`{side}` needs {_FEWEST[side]} to {MAX_SAMPLES} replies, not {len(texts)}")
    answers = _beside(row, side, "answers") or [text.strip() for text in texts]
    return [
        {"role": "assistant", "content": text, "recorded": [side, number]}
        | ({} if answer is None else {"answer": answer})
        for number, (text, answer) in enumerate(zip(texts, answers, strict=True))
    ]


def _verdicts(row: Row, side: str) -> list[bool]:
    try:
        return [_VERDICTS[str(value).strip().lower()] for value in _beside(row, side, "correct")]
    except KeyError:
        raise BadInput(f"`{side}_correct` should hold only true and false") from None


def _beside(row: Row, side: str, kind: str) -> list[Any]:
    """The list that has an entry for each of a side's replies, if there is one."""
    if (values := row.get(f"{side}_{kind}")) is None:
        return []
    if not (isinstance(values, list) and len(values) == len(row[side])):
        raise BadInput(f"`{side}_{kind}` should be a list as long as `{side}`")
    return values


def _is_correct(row: _Recording, reply: Message) -> bool:
    side, number = reply["recorded"]
    return bool(row.correct[side][number])
