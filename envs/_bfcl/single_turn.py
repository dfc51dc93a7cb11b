"""BFCL's single-turn Python categories, scored by its own checker."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from escalate._actions import parse_action
from escalate._environment import Environment, Episode, Task
from escalate._errors import BadInput, suggestion
from escalate._messages import Message, Prompt, digest
from escalate._single_turn import SingleTurn
from escalate.envs._bfcl.schemas import as_tool
from escalate.envs._bfcl.wheel import official, read_rows
from escalate.envs._order import interleaved

CATEGORIES = (
    *("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"),
    *("live_irrelevance", "live_relevance"),
)


class BfclSingleTurn(Environment):
    single_turn = True

    def __init__(self, categories: Sequence[str] = ("simple_python",)) -> None:
        self._answers: dict[str, Any] = {}
        everything: list[dict[str, Any]] = []
        for category in categories:
            if category not in CATEGORIES:
                raise BadInput(
                    f"BFCL has no single-turn Python category {category!r}. "
                    + suggestion(category, CATEGORIES)
                )
            name = f"BFCL_v4_{category}.json"
            rows = [row | {"category": category} for row in read_rows(name)]
            everything += rows
            if not category.endswith("relevance"):
                answers = read_rows(f"possible_answer/{name}")
                # The two files align by position: one id differs between them.
                for row, answer in zip(rows, answers, strict=True):
                    self._answers[row["id"]] = answer["ground_truth"]
        ordered = interleaved(everything, lambda row: row["category"])
        self._rows = {row["id"]: row for row in ordered}

    def tasks(self) -> list[Task]:
        # `multiple` asks many of `simple_python`'s questions again, with more tools on offer.
        return [Task(name, scenario=digest(row["question"])) for name, row in self._rows.items()]

    def start(self, task: Task) -> Episode:
        row = self._rows[task.id]
        prompt = Prompt(row["question"][0], [as_tool(f) for f in row["function"]] or None)
        return SingleTurn(prompt, partial(self._is_correct, row))

    def _is_correct(self, row: dict[str, Any], reply: Message) -> bool:
        action = parse_action(reply, row["function"])
        if row["category"].endswith("irrelevance"):
            # Stricter than the official rule, which lets a malformed call pass as no call.
            return action.valid and not action.calls
        if row["category"] == "live_relevance" or not action.calls:
            return bool(action.calls)
        verdict = official("eval_checker.ast_eval.ast_checker").ast_checker(
            row["function"],
            [{call.name: call.arguments} for call in action.calls],
            self._answers[row["id"]],
            official("constants.enums").Language.PYTHON,
            row["category"],
            "escalate",
        )
        return bool(verdict["valid"])
