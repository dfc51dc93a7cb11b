"""States, and the steps of an episode."""

from dataclasses import dataclass
from functools import cached_property

from escalate._chat.messages import Prompt, digest
from escalate.collect._job.job import Side

GREEDY = -1
"""The number of a model's greedy reply. Its samples count from 0."""


@dataclass(frozen=True)
class State:
    """A prompt within a task. Two tasks never share samples, even for the same prompt."""

    task: str
    prompt: Prompt

    @cached_property
    def key(self) -> str:
        return digest(self.task, self.prompt.messages, self.prompt.tools)


@dataclass(frozen=True)
class Step:
    """Which stored reply was carried out at a state."""

    state: str
    side: Side
    sample: int


def as_stored(prompt: Prompt) -> dict[str, object]:
    return {"messages": prompt.messages, "tools": prompt.tools, "_options": prompt.options}
