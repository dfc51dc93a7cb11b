"""Wraps an agent's step, and calls the strong model where the router says that it would help."""

import asyncio
import functools
import inspect
import os
import secrets
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from escalate._base.errors import BadInput
from escalate._chat.completion import Completion, as_completion
from escalate._chat.messages import Message, Prompt, Tool, options_in, plain, text_of
from escalate._features.function import FeatureFunction
from escalate._features.in_process import InProcessFeatures
from escalate._policy.budget import BURST
from escalate._policy.decision import Decider, Decision, Observer, router_at, strong_failed
from escalate._policy.judge import Deployment

P = ParamSpec("P")
R = TypeVar("R")

_SYNC_NEEDS_SYNC = "The step is sync, so `strong` must be too. Or make the step async."


class _Generated(str):
    """Reply text that brings along the hidden states of the pass that made it."""

    completion: Completion
    made_by: Decider

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class EscalationPolicy:
    """A router, a budget and a strong model. Make one with `load`. Safe across threads."""

    def __init__(self, decider: Decider, strong: Callable[..., Any]) -> None:
        self._decider = decider
        self._strong = strong
        self._last: ContextVar[Decision | None] = ContextVar("decision", default=None)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        strong: Callable[..., Any],
        budget: float | None = None,
        on_decision: Callable[[Decision], object] | None = None,
        weak_model: str | None = None,
        weak_url: str | None = None,
        features_url: str | None = None,
        features: FeatureFunction | None = None,
        adapt: bool = False,
        cap: bool = False,
        burst: int = BURST,
        collect: Observer | None = None,
    ) -> "EscalationPolicy":
        """Open a run's folder or a router file, and the feature source that it names.

        Args:
            strong: Called with the step's own arguments when a step is escalated.
            budget: The share of steps to escalate. The default is the job's.
            on_decision: Called with every decision.
            weak_model: The agent's weak model, to be checked against the router's.
            weak_url: Where the weak server now is, for a router whose features come from vLLM.
            features_url: Where the pooling server now is.
            features: The feature function, for a router that was fitted on one.
            adapt: Move tau as scores come in, so that the share escalated is the budget.
            cap: Make at most `budget * n + burst` strong calls in any n steps in a row.
            burst: See `cap`.
            collect: An `escalate.collect.Collector`. With one, `path` needs no router yet.
        """
        if not callable(strong):
            raise BadInput("`strong` must be a function that takes the step's arguments.")
        router = router_at(Path(path), collecting=collect is not None)
        where = Deployment(weak_model, None, weak_url, features_url, features)
        decider = Decider.open(router, where, budget, adapt, cap, burst, collect, on_decision)
        if collect:
            collect._attach(router[1].fitted_on if router else None, {}, {})
        return cls(decider, strong)

    @property
    def tau(self) -> float:
        """A step is escalated when its score is above this."""
        return self._decider.pacer.tau

    @property
    def last_decision(self) -> Decision | None:
        """The latest decision in this thread or asyncio task."""
        return self._last.get()

    def generate(self, messages: list[Message], tools: list[Tool] | None = None) -> str:
        """A reply from the in-process weak model, sampled as in the job.

        Return it unchanged from a wrapped step, and routing needs no second pass.
        """
        if not (judge := self._decider.judge) or judge.source.spec.source != "generation":
            raise BadInput("This router's weak model did not run in process. Call yours instead.")
        model = cast(InProcessFeatures, judge.source).model
        completion = model.sample(Prompt(plain(messages), plain(tools)), 1, secrets.randbits(31))
        text = _Generated(text_of(completion.replies[0].message))
        text.completion, text.made_by = completion, self._decider
        return text

    def wrap(self, step: Callable[P, R]) -> Callable[P, R]:
        """Route `step`, which proposes an action and must not carry it out."""
        signature = inspect.signature(step)
        # A method's `self` goes to `strong` only if that is written as a method too.
        skipped = _takes_self(step) and not _takes_self(self._strong)

        def strong_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
            return functools.partial(self._strong, *args[skipped:], **kwargs)

        if _is_async(step):

            @functools.wraps(step)
            async def routed_async(*args: Any, **kwargs: Any) -> Any:
                prompt = _prompt_in(signature, args, kwargs)
                pending = cast(Awaitable[Any], step(*args, **kwargs))
                return await self._route_async(prompt, pending, strong_call(args, kwargs))

            return cast(Callable[P, R], routed_async)

        @functools.wraps(step)
        def routed(*args: Any, **kwargs: Any) -> Any:
            prompt = _prompt_in(signature, args, kwargs)
            weak = step(*args, **kwargs)
            if inspect.isawaitable(weak):
                return self._route_async(prompt, weak, strong_call(args, kwargs))
            if _is_async(self._strong):
                raise BadInput(_SYNC_NEEDS_SYNC)
            decision = self._decide(prompt, weak)
            if decision.answered_by == "weak":
                return self._serve(prompt, decision, weak)
            try:
                strong = strong_call(args, kwargs)()
            except Exception as error:
                return self._serve(prompt, strong_failed(decision, error), weak)
            if inspect.iscoroutine(strong):
                strong.close()
                raise BadInput(_SYNC_NEEDS_SYNC)
            return self._serve(prompt, decision, strong)

        return cast(Callable[P, R], routed)

    async def _route_async(
        self, prompt: Prompt, pending: Awaitable[Any], call_strong: Callable[[], Any]
    ) -> Any:
        weak = await pending
        decision = await asyncio.to_thread(self._decide, prompt, weak)
        if decision.answered_by == "weak":
            return self._serve(prompt, decision, weak)
        try:
            is_async = _is_async(self._strong)
            strong = call_strong() if is_async else await asyncio.to_thread(call_strong)
            if inspect.isawaitable(strong):
                strong = await strong
        except Exception as error:
            return self._serve(prompt, strong_failed(decision, error), weak)
        return self._serve(prompt, decision, strong)

    def _decide(self, prompt: Prompt, weak: object) -> Decision:
        if isinstance(weak, _Generated) and weak.made_by is self._decider:
            return self._decider.decide(prompt, weak.completion)
        return self._decider.decide(prompt, as_completion(weak, prompt))

    def _serve(self, prompt: Prompt, decision: Decision, reply: Any) -> Any:
        self._last.set(decision)
        self._decider.announce(prompt, decision)
        return str(reply) if isinstance(reply, _Generated) else reply


def _is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)


def _takes_self(function: Callable[..., Any]) -> bool:
    return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")


def _prompt_in(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Any) -> Prompt:
    """A copy of the step's `messages`, or else its first argument, and its `tools`."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named = {k: v for k, v in bound.arguments.items() if k not in ("self", "cls")} | kwargs
    positional = bound.args[1:] if bound.arguments.keys() & {"self", "cls"} else bound.args
    messages = named.get("messages", positional[0] if positional else None)
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    messages = plain(messages)
    if not (
        isinstance(messages, list) and all(isinstance(m, dict) and "role" in m for m in messages)
    ):
        raise BadInput("A wrapped step takes OpenAI chat messages, as `messages` or first.")
    # A step that is only `*args` cannot name its tools.
    unnamed = positional[1] if len(positional) > 1 and "messages" not in named else None
    tools = named.get("tools", unnamed)
    tools = plain(tools) if isinstance(tools, list | tuple) and tools else None
    return Prompt(messages, tools, options_in(named))
