"""A cap on strong tokens that concurrent requests cannot overshoot."""

import json
import math
import threading
from collections.abc import Callable

from escalate._base.errors import Unavailable
from escalate._chat.completion import Completion
from escalate._chat.messages import Prompt
from escalate.collect._store import as_stored

_TEMPLATE_ALLOWANCE = 512


class CapReached(Unavailable):
    pass


class TokenCap:
    """Each request reserves the most that it could cost, and settles when it is done."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self._limit = limit
        self.spent = spent
        self._reserved = 0
        self._settled = threading.Condition()

    def spend(self, prompt: Prompt, reply_tokens: int, buy: Callable[[], Completion]) -> Completion:
        most = _most_for(prompt) + reply_tokens
        self.reserve(most)
        cost = 0
        try:
            completion = buy()
            cost = completion.prompt_tokens + completion.completion_tokens
            return completion
        finally:
            self.settle(most, cost)

    def room_for_replies(self, prompt: Prompt) -> float:
        return math.inf if self._limit is None else self._limit - self.spent - _most_for(prompt)

    def reserve(self, most: int) -> None:
        with self._settled:
            while self._limit is not None and self.spent + self._reserved + most > self._limit:
                if not self._reserved:
                    raise CapReached(
                        f"The strong model has used {self.spent:,} tokens, and its next request "
                        f"could pass the cap of {self._limit:,}. Raise "
                        "collect.max_strong_tokens and run the same command. For single-turn "
                        "tasks, `escalate fit` and `escalate eval` can also use what is stored."
                    )
                self._settled.wait()
            self._reserved += most

    def settle(self, reserved: int, cost: int) -> None:
        with self._settled:
            self._reserved -= reserved
            self.spent += cost
            self._settled.notify_all()


def _most_for(prompt: Prompt) -> int:
    """No token is shorter than a byte."""
    shown = prompt.original.body if prompt.original else as_stored(prompt)
    return len(json.dumps(shown, ensure_ascii=False).encode(errors="replace")) + _TEMPLATE_ALLOWANCE
