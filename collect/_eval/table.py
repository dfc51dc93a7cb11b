"""The curves and points of single-turn tasks, from their scores and their marks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from escalate._base.arrays import Floats
from escalate._policy import Decision
from escalate._router import first_tau
from escalate.collect._eval.comparison import Measured, Trial
from escalate.collect._eval.costs import Costs
from escalate.collect._eval.held_out import Fold
from escalate.collect._eval.results import CurvePoint
from escalate.collect._eval.statistics import SHARES, Bootstrap, Curve
from escalate.collect._eval.stream import serve_fold
from escalate.collect._fit import Ranking

_DRAWN = range(0, len(SHARES), 5)


@dataclass(frozen=True)
class Table:
    """The test states, fold after fold. A failed task is wrong for every signal and budget."""

    folds: list[Fold]
    weak: Floats
    strong: Floats
    costs: Costs
    failed: int
    bootstrap: Bootstrap
    scenarios: list[str]
    """By row of the dataset."""
    seed: int

    def scores(self, name: str) -> Floats:
        if name == "random":
            return np.zeros_like(self.weak)  # One tie gives the expectation over all choices.
        return np.concatenate([fold.test.scores[name] for fold in self.folds])

    def served(self, name: str, budget: float) -> Iterator[tuple[int, int, Decision]]:
        """Every decision, after its state's place in the table and its sample."""
        start = 0
        for fold in self.folds:
            for place, sample, decision in serve_fold(
                fold, name, budget, self.scenarios, self.seed
            ):
                yield start + place, sample, decision
            start += len(fold.test.rows)

    def mean(self, values: Floats) -> Floats:
        return self.bootstrap.mean(self._padded(values))

    def curve(self, name: str) -> Curve:
        return self.bootstrap.curve(self._ranking(name, self.weak, self.strong).corners)

    def measure(self, name: str, budgets: list[float], read: int, chance: Curve) -> Measured:
        """For a signal that reads this many weak replies."""
        curve = chance if name == "random" else self.curve(name)
        kept = np.broadcast_to(self.costs.kept(read)[:, None], self.weak.shape)
        spending = self._ranking(name, kept, self.costs.escalated(read))
        costs = np.interp(SHARES, *spending.corners(np.ones(len(kept) + self.failed)))
        line = [
            CurvePoint(round(SHARES[i], 2), *self.bootstrap.rate(curve.heights[:, i]), costs[i])
            for i in _DRAWN
        ]
        return Measured(curve, chance, [self.trial(name, b, read) for b in budgets], line, read)

    def trial(self, name: str, budget: float, weak_samples: int) -> Trial:
        is_random = name == "random"
        escalated = np.full(self.weak.shape, budget) if is_random else self._escalated(name, budget)
        tau = None
        if len(self.folds) == 1 and not is_random:
            tau = first_tau(self.folds[0].validation.scores[name], budget)
        weak, sent = self.weak.mean(axis=1), escalated.mean(axis=1)
        share = self.mean(sent) / np.maximum(self.mean(np.ones(len(sent))), 1e-12)
        success = self.mean(weak + (escalated * (self.strong[:, None] - self.weak)).mean(axis=1))
        by_chance = self.mean(weak) + share * self.mean(self.strong - weak)
        costs = self.costs
        paid = (1 - sent) * costs.kept(weak_samples) + sent * costs.escalated(weak_samples)
        cost = float(self.mean(paid)[0])
        return Trial(budget, tau, share, success, cost, None if is_random else by_chance)

    def _escalated(self, name: str, budget: float) -> Floats:
        """How often each weak sample was."""
        times, strong = np.zeros((2, *self.weak.shape))
        served = [(p, s, d.answered_by == "strong") for p, s, d in self.served(name, budget)]
        places, samples, sent = np.array(served).T
        np.add.at(times, (places, samples), 1)
        np.add.at(strong, (places, samples), sent)
        share: Floats = strong / times
        return share

    def _ranking(self, name: str, kept: Floats, escalated: Floats) -> Ranking:
        scores = self._padded(self.scores(name), np.nan)
        return Ranking(scores, self._padded(kept), self._padded(escalated))

    def _padded(self, values: Floats, filler: float = 0) -> Floats:
        return np.concatenate([values, np.full((self.failed, *values.shape[1:]), filler)])
