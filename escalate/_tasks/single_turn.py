"""An episode of one step."""

from collections.abc import Callable

from escalate._chat.messages import Message, Prompt
from escalate._tasks.environment import Episode, Outcome


class SingleTurn(Episode):
    """Shows one prompt and takes one reply. Without `is_correct`, there is no verdict."""

    def __init__(
        self,
        prompt: Prompt,
        is_correct: Callable[[Message], bool] | None = None,
        effect: Callable[[Message], str | None] | None = None,
    ) -> None:
        self._prompt = prompt
        self._is_correct = is_correct
        self._effect = effect
        self._reply: Message | None = None

    def prompt(self) -> Prompt | None:
        return self._prompt if self._reply is None else None

    def step(self, reply: Message) -> str:
        self._reply = reply
        return ""

    def effect(self, reply: Message) -> str | None:
        return self._effect(reply) if self._effect else super().effect(reply)

    def outcome(self) -> Outcome | None:
        if self._is_correct is None:
            return None
        success = self._reply is not None and self._is_correct(self._reply)
        return Outcome(success, float(success))
