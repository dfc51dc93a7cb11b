"""BFCL's multi-turn verdict, from its own state and response checks on fresh backends."""

from collections.abc import Sequence
from typing import Any

from escalate.envs._bfcl.backends import Backends
from escalate.envs._bfcl.replies import ToolCall, calls_of, read_action
from escalate.envs._bfcl.wheel import official

Turn = list[list[ToolCall]]
"""The calls of each reply that made any, within one user turn."""


def passes(entry: dict[str, Any], turns: Sequence[Turn], reference: Sequence[list[str]]) -> bool:
    """Whether `turns` does what the reference calls do, turn by turn."""
    if len(turns) != len(reference):
        return False
    checks = official("eval_checker.multi_turn_eval.multi_turn_checker")
    actual, expected = Backends(entry), Backends(entry)
    outputs: list[str] = []
    for index, (turn, texts) in enumerate(zip(turns, reference, strict=True)):
        outputs += [result.output for calls in turn for result in actual.run(calls)]
        if not texts:
            # The request lacks a tool or a value. Calls made anyway show in later states.
            continue
        wanted = expected.run(call for text in texts for call in calls_of(read_action(text)))
        if not (
            turn
            and checks.state_checker(actual.instances, expected.instances)["valid"]
            and checks.response_checker(outputs, [r.output for r in wanted], index)["valid"]
        ):
            return False
    return True
