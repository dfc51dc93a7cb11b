"""What a model is, to its author and to its callers."""

from typing import Protocol

from escalate._chat.completion import Completion
from escalate._chat.messages import Message, Prompt, Tool


class Model(Protocol):
    """A model of your own. Any function with these arguments is one, and it may be async."""

    def __call__(self, messages: list[Message], tools: list[Tool] | None, /) -> object:
        """One reply, as text, a message or a chat completion."""


class Backend(Protocol):
    """What runs a model: an endpoint, this process, or a `Model`."""

    def check(self) -> None:
        """Raise if the model cannot be used. Costs nothing."""

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        """One request for up to `n` replies, so that each purchase is stored before the next."""
