"""A plain function as a model."""

import asyncio
import copy
import inspect

from escalate._base.errors import BadInput, GaveUp
from escalate._chat.apis import FailedReply
from escalate._chat.completion import Completion, as_completion
from escalate._chat.messages import Prompt
from escalate._models.backend import Model


class FunctionModel:
    """Calls `function(messages, tools)` once for each sample. It may be async."""

    def __init__(self, function: Model, name: str) -> None:
        self._function = function
        self._name = name

    def check(self) -> None:
        try:
            inspect.signature(self._function).bind([], None)
        except TypeError as error:
            raise BadInput(f"{self._name} must take two arguments: messages, tools.") from error

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        try:
            # Copies, because agents like to append to the messages that they are given.
            result = self._function(copy.deepcopy(prompt.messages), copy.deepcopy(prompt.tools))
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
        except Exception as error:
            raise GaveUp(f"{self._name} raised {type(error).__name__}: {error}") from error
        try:
            return as_completion(result, prompt)
        except FailedReply as error:
            raise GaveUp(f"{self._name} gave a reply that failed: {error}") from error
