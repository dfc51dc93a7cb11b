"""From a weak reply to a decision. The wrapper, the clients and the proxy all decide here."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from escalate._base.errors import RouterMismatch
from escalate._chat.completion import Completion
from escalate._chat.messages import Prompt
from escalate._policy.budget import BURST, Pacer
from escalate._policy.judge import Deployment, Judge
from escalate._router.file import FILE_NAME, RouterHeader, read_router
from escalate._router.router import NEVER
from escalate._router.scorer import Scorer

Reason = Literal[
    "kept", "escalated", "capped", "strong_failed", "features_failed", "weak_failed", "no_router"
]
Router = tuple[Scorer, RouterHeader]

_log = logging.getLogger("escalate")


@dataclass(frozen=True)
class Decision:
    """Who answered one step, and why. `score` is None if there was none to be had."""

    score: float | None
    tau: float
    answered_by: Literal["weak", "strong"]
    reason: Reason
    error: Exception | None = None


class Observer(Protocol):
    """Collect mode, as a deployed agent sees it."""

    @property
    def strong_tokens(self) -> int: ...

    @property
    def waiting(self) -> int: ...

    def _attach(
        self, acting: str | None, known: Mapping[str, object], advised: Mapping[str, object]
    ) -> None:
        """Start, with a name for the router that acts and the job settings that the caller has."""

    def _observe(self, prompt: Prompt, decision: Decision) -> None:
        """Take note of a step, without holding it up."""


@dataclass(frozen=True)
class Decider:
    judge: Judge | None
    """None until the first router has been fitted."""
    pacer: Pacer
    observer: Observer | None = None
    on_decision: Callable[[Decision], object] | None = None

    @classmethod
    def open(
        cls,
        router: Router | None,
        where: Deployment,
        budget: float | None = None,
        adapt: bool = False,
        cap: bool = False,
        burst: int = BURST,
        observer: Observer | None = None,
        on_decision: Callable[[Decision], object] | None = None,
    ) -> "Decider":
        if not router:
            return cls(None, Pacer(budget or 0, NEVER, burst=burst), observer, on_decision)
        scorer, header = router
        budget = header.budget if budget is None else budget
        tau, calibration = scorer.router.tau(budget), scorer.router.validation_scores
        pacer = Pacer(budget, tau, calibration, adapt, cap, burst)
        return cls(Judge.open(scorer, header, where), pacer, observer, on_decision)

    def decide(self, prompt: Prompt, weak: Completion) -> Decision:
        """Whether the first weak reply stands. A feature source that is down keeps it."""
        if not self.judge:
            return self.keep_unscored("no_router")
        try:
            score = self.judge.score(prompt, weak)
        except RouterMismatch:
            raise
        except Exception as error:
            return self.keep_unscored("features_failed", error)
        reason, tau = self.pacer.judge(score)
        return Decision(score, tau, "strong" if reason == "escalated" else "weak", reason)

    def keep_unscored(self, reason: Reason, error: Exception | None = None) -> Decision:
        self.pacer.pass_unscored()
        return Decision(None, self.pacer.tau, "weak", reason, error)

    def announce(self, prompt: Prompt, decision: Decision) -> None:
        """Tell listeners of a step's last decision. Its reply goes out, whatever they raise."""
        if decision.error:
            served = (decision.answered_by, decision.reason, decision.error)
            _log.warning("Served the %s reply (%s): %s", *served)
        try:
            if self.observer:
                self.observer._observe(prompt, decision)
            if self.on_decision:
                self.on_decision(decision)
        except Exception:
            _log.exception("A listener to decisions failed")


def router_at(path: Path, collecting: bool) -> Router | None:
    """Collect mode may start from a folder that has no router yet."""
    if collecting and not path.is_file() and not (path / FILE_NAME).exists():
        _log.warning("%s has no router yet, so the weak model answers every step.", path)
        return None
    return read_router(path)


def strong_failed(decision: Decision, error: Exception) -> Decision:
    return replace(decision, answered_by="weak", reason="strong_failed", error=error)
