"""Every signal that a report can show, and what each one costs."""

from dataclasses import dataclass
from typing import Literal

Learned = Literal["default", "corrected"]
SignalName = Literal[
    "default",
    "corrected",
    "raw",
    "entropy",
    "self_consistency",
    "semantic_entropy",
    "prompt_only",
    "supervised",
    "oracle",
    "random",
]


@dataclass(frozen=True)
class Signal:
    meaning: str
    reads: Literal["no reply", "one reply", "all replies"] = "one reply"
    reference: bool = False
    """It uses correct answers, so it is a yardstick and no router."""

    @property
    def needs(self) -> str:
        """What a run may lack, if it lacks this signal."""
        if self.reference:
            return "a correct answer for every task"
        several = self.reads == "all replies"
        return "weak.samples of 2 or more" if several else "log-probabilities: see weak.logprobs"

    def weak_samples(self, drawn: int) -> int:
        """How many weak replies it needs before it decides."""
        return {"no reply": 0, "one reply": 1, "all replies": drawn}[self.reads]


SIGNALS: dict[SignalName, Signal] = {
    "default": Signal("corrected, on more layers, the reply's confidence and its text"),
    "corrected": Signal("predicted disagreement, less the strong model's own"),
    "raw": Signal("predicted disagreement"),
    "entropy": Signal("mean token entropy"),
    "self_consistency": Signal("how few weak replies are in the largest cluster", "all replies"),
    "semantic_entropy": Signal("the entropy of those clusters", "all replies"),
    "prompt_only": Signal("a probe on the prompt for which model wins", "no reply", reference=True),
    "supervised": Signal("a probe for a wrong weak reply", reference=True),
    "oracle": Signal("the true gain", reference=True),
    "random": Signal("chance", "no reply"),
}
