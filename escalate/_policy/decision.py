"""What a policy decides, and who is told."""

from dataclasses import dataclass
from typing import Literal, Protocol

from escalate._chat.messages import Body, Prompt, Side
from escalate._models import ModelSettings

Reason = Literal[
    "kept", "escalated", "capped", "strong_failed", "features_failed", "weak_failed", "no_router"
]


@dataclass(frozen=True)
class Decision:
    """Who answered one step, and why. `score` is None if there was none to be had."""

    score: float | None
    tau: float
    answered_by: Side
    reason: Reason
    error: Exception | None = None


class Observer(Protocol):
    """Collect mode, as a deployed agent sees it."""

    @property
    def strong_tokens(self) -> int: ...

    @property
    def waiting(self) -> int: ...

    def _attach(self, acting: str | None, known: Body, advised: Body) -> dict[Side, ModelSettings]:
        """Start, with a name for the router that acts and the job settings that the caller has."""

    def _observe(self, prompt: Prompt, decision: Decision) -> None:
        """Take note of a step, without holding it up."""
