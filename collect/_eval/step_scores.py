"""Each signal's score for the step that an episode is about to take."""

from collections.abc import Callable

import numpy as np

from escalate._base.errors import BadInput
from escalate._router.scorer import Scorer
from escalate.collect._eval.selection import consistency_scores, entropy_scores
from escalate.collect._fit.training import Predictions
from escalate.collect._job.signals import SIGNALS, SignalName
from escalate.collect._sampling.episodes import Turn
from escalate.collect._stages.run import Run

Scoring = Callable[[Turn], float]

_FIRST_COMPANION = 2**20
"""Samples from here on are only ever clustered. Those that act have lower numbers."""


def by_router(run: Run, scorer: Scorer) -> Scoring:
    return lambda turn: scorer.score(run.sampler.parts(turn.state, [turn.sample]))


def by_f_d(run: Run, scorer: Scorer) -> Scoring:
    def score(turn: Turn) -> float:
        return float(Predictions.by(scorer, run.sampler.parts(turn.state, [turn.sample])).f_d[0])

    return score


def by_entropy(run: Run) -> Scoring:
    def score(turn: Turn) -> float:
        if not (scores := entropy_scores(run.sampler.parts(turn.state, [turn.sample]))):
            raise BadInput(f"`entropy` needs {SIGNALS['entropy'].needs}.")
        return float(scores["entropy"][0])

    return score


def by_clusters(run: Run, signal: SignalName) -> Scoring:
    """Clusters the sample that would act with K - 1 others, which no other turn uses."""
    others = run.job.weak.samples - 1
    if not others:
        raise BadInput(f"`{signal}` needs {SIGNALS[signal].needs}.")

    def score(turn: Turn) -> float:
        first = _FIRST_COMPANION + turn.sample * others
        samples = [turn.sample, *range(first, first + others)]
        replies = run.sampler.replies(turn.state, "weak", samples)
        sizes = run.labeller.cluster_sizes_now(turn.state, turn.episode, replies)
        return float(consistency_scores(np.array(sizes))[signal][0])

    return score
