"""Decisions a second from ready features, with tau adapting and the cap on."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from common import WIDTH, Row, rate

from escalate import DisagreementRouter, ProbabilityProbe
from escalate._chat.completion import Completion, Features, Reply
from escalate._chat.messages import Prompt
from escalate._features.reader import FeatureReader
from escalate._policy.budget import Pacer
from escalate._policy.drift import Drift
from escalate._policy.policy import Fitted, Policy
from escalate._router.router import Router


def measure(folder: Path) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    w_d, w_g = generator.normal(size=(2, WIDTH)) / WIDTH**0.5
    states = generator.normal(size=(64, 2, WIDTH)).astype(np.float32)
    router = DisagreementRouter(ProbabilityProbe(w_d, 0.1), ProbabilityProbe(w_g, -0.1))
    scores = router.scores(states[:, 0], states[:, 1])
    tau, unused = float(np.quantile(scores, 0.8)), cast(Any, None)
    fitted = Fitted(FeatureReader(unused, ()), Router(router), Drift(scores))
    policy = Policy(fitted, Pacer.as_served(0.2, tau, scores), unused)
    prompt, pairs = Prompt([]), [tuple(pair) for pair in states]
    replies = [Completion([Reply({})], features=Features(p, y[None])) for p, y in pairs]
    assert np.allclose([policy.decide(prompt, reply).score for reply in replies], scores, atol=1e-6)

    def ours() -> object:
        return [policy.decide(prompt, reply) for reply in replies]

    def bare() -> object:
        return [
            1 / (1 + np.exp(-(y @ w_d + 0.1))) - 1 / (1 + np.exp(-(p @ w_g - 0.1))) > tau
            for p, y in pairs
        ]

    rounds = [[_seconds(ours), _seconds(bare)] for _ in range(21)]
    yield rate("decision", *(200 * len(states) / np.median(rounds, axis=0)))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in range(200):
        work()
    return time.perf_counter() - started
