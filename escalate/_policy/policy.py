"""A served step: ask the weak model, score its reply, decide, and maybe ask the strong one.

The wrapper, the clients and the proxy each bring a `Step`, and all take this road.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from escalate._base.console import log
from escalate._base.errors import RequestFailed, RouterMismatch
from escalate._chat.completion import Completion
from escalate._chat.messages import Prompt
from escalate._features import FeatureReader
from escalate._models import Fault, require_model
from escalate._policy.budget import Pacer
from escalate._policy.decision import Decision, Observer, Reason
from escalate._policy.drift import Drift
from escalate._policy.overruling import Overruling
from escalate._router import Router

R = TypeVar("R", covariant=True)


class Step(Protocol[R]):
    """One step of an agent, and its caller's way to each model. R is what the agent gets."""

    @property
    def prompt(self) -> Prompt: ...

    async def ask_weak(self) -> tuple[R, Completion]: ...

    async def ask_strong(self) -> R: ...

    async def wait_for(self, slow: Callable[[], Decision]) -> Decision:
        """Call `slow` where it holds up no other step."""


@dataclass(frozen=True)
class Fitted:
    """A router at work."""

    features: FeatureReader
    router: Router
    drift: Drift
    weak_names: list[str] | None = None
    """The names that a weak reply may bear, unless the caller has vouched for the model."""


@dataclass(frozen=True)
class Policy:
    fitted: Fitted | None
    """None until collect mode's first router has been fitted."""
    pacer: Pacer
    overruling: Overruling
    observer: Observer | None = None
    on_decision: Callable[[Decision], object] | None = None
    uncapped_fallback: bool = False
    raises_mismatch: bool = False
    """Whether another weak model than the router's is the caller's mistake, or a fault."""

    async def answer(self, step: Step[R]) -> tuple[Decision, R]:
        self.overruling.note(step.prompt)
        decision, reply = await self._route(step)
        self._announce(step.prompt, decision)
        return decision, reply

    def decide(self, prompt: Prompt, weak: Completion) -> Decision:
        """Whether the first weak reply stands. It does if it cannot be scored."""
        if not (fitted := self.fitted):
            return self._unscored("no_router")
        try:
            if weak.model and fitted.weak_names:
                require_model(weak.model, fitted.weak_names)
            score = fitted.router.score(fitted.features.read(prompt, weak))
        except Exception as error:
            if self.raises_mismatch and isinstance(error, RouterMismatch):
                raise
            return self._unscored("features_failed", error)
        fitted.drift.note(score)
        return self.pacer.decide(score)

    async def _route(self, step: Step[R]) -> tuple[Decision, R]:
        try:
            reply, weak = await step.ask_weak()
        except Fault as fault:
            return await self._without_weak(step, fault)
        decide = partial(self.decide, step.prompt, weak)
        is_quick = not self.fitted or self.fitted.features.came_with(weak)
        decision = decide() if is_quick else await step.wait_for(decide)
        if decision.answered_by == "strong":
            try:
                return decision, await step.ask_strong()
            except Exception as error:
                decision = replace(
                    decision, answered_by="weak", reason="strong_failed", error=error
                )
        return decision, reply

    async def _without_weak(self, step: Step[R], fault: Fault) -> tuple[Decision, R]:
        if fault.is_the_request_s and not fault.is_beyond_the_model:
            raise fault
        is_uncapped = self.uncapped_fallback and not fault.is_the_request_s
        if not (is_uncapped or self.pacer.take_unscored()):
            no_room = "The budget leaves no room for the strong model to answer instead."
            raise replace(fault, sequel=no_room)
        try:
            reply = await step.ask_strong()
        except RequestFailed as error:
            raise replace(fault, sequel=str(error)) from None
        return Decision(None, self.pacer.tau, "strong", "weak_failed", fault), reply

    def _unscored(self, reason: Reason, error: Exception | None = None) -> Decision:
        self.pacer.pass_unscored()
        return Decision(None, self.pacer.tau, "weak", reason, error)

    def _announce(self, prompt: Prompt, decision: Decision) -> None:
        """The reply goes out, whatever the listeners raise."""
        if decision.error:
            served = (decision.answered_by, decision.reason, decision.error)
            log.warning("Served the %s reply (%s): %s", *served)
        try:
            if self.observer:
                self.observer._observe(prompt, decision)
            if self.on_decision:
                self.on_decision(decision)
        except Exception:
            log.exception("A listener to decisions failed")
