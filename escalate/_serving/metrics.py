"""What the proxy tells Prometheus."""

from collections.abc import Callable, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from escalate._chat.apis import Usage
from escalate._chat.messages import SIDES
from escalate._policy import Policy, Reason
from escalate._serving.wire import Answer

Prices = Mapping[str, tuple[float, float]]
"""For each side, those of a million prompt tokens and of a million reply tokens."""

_KINDS = ("prompt", "completion")
_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self, policy: Policy, prices: Prices) -> None:
        pacer, observer, fitted = policy.pacer, policy.observer, policy.fitted
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"escalate_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(f"escalate_{name}", meaning, registry=registry).set_function(read)

        self._prices = prices
        self._answered: dict[str, int] = dict.fromkeys(SIDES, 0)
        self._steps = counter("steps", "Steps answered", "answered_by", "reason")
        self._fallbacks = counter("fallbacks", "Steps on which some part failed", "reason")
        self._errors = counter("errors", "Requests that ended in an error", "status")
        self._tokens = counter("tokens", "Tokens, as upstreams report them", "side", "kind")
        self._cost = counter("cost", "Money, at the given prices", "side")
        self._latency = Histogram(
            "escalate_latency_seconds",
            "Time until an answer begins",
            ["answered_by"],
            buckets=_SECONDS,
            registry=registry,
        )
        gauge("share_escalated", "The share of steps that the strong model answered", self._share)
        gauge("budget", "The share that it may answer", lambda: pacer.budget)
        gauge("tau", "The threshold now", lambda: pacer.tau)
        gauge(
            "score_drift",
            "Distance of the latest scores from calibration",
            lambda: fitted.drift.distance if fitted else 0,
        )
        if observer:
            gauge("collect_waiting", "Steps that wait for labels", lambda: observer.waiting)
            gauge("collect_strong_tokens", "What labels have cost", lambda: observer.strong_tokens)
        # A series that starts at zero has a rate from its first event on.
        for reason in get_args(Reason):
            if reason.endswith("_failed"):
                self._fallbacks.labels(reason)
        for side in SIDES:
            self.used(side, Usage())

    def answered(self, answer: Answer, seconds: float) -> None:
        if answer.status != 200:
            self._errors.labels(answer.status).inc()
            return
        side, reason = answer.headers["x-escalate-answered-by"], answer.headers["x-escalate-reason"]
        self._answered[side] += 1
        self._steps.labels(side, reason).inc()
        self._latency.labels(side).observe(seconds)
        if reason.endswith("_failed"):
            self._fallbacks.labels(reason).inc()

    def cut(self) -> None:
        self._errors.labels("stream_cut").inc()

    def used(self, side: str, usage: Usage) -> None:
        counts = (max(usage.prompt, 0), max(usage.reply, 0))
        for kind, tokens, price in zip(_KINDS, counts, self._prices[side], strict=True):
            self._tokens.labels(side, kind).inc(tokens)
            self._cost.labels(side).inc(tokens * price / 1e6)

    def _share(self) -> float:
        return self._answered["strong"] / max(sum(self._answered.values()), 1)
