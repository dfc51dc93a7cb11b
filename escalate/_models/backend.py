"""What every kind of model does."""

from typing import Protocol

from escalate._chat.completion import Completion
from escalate._chat.messages import Prompt


class Model(Protocol):
    def check(self) -> None:
        """Raise if the model cannot be used. Costs nothing."""

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        """One request for up to `n` replies, so that each purchase is stored before the next."""
