"""The curve of escalating replies from the highest score down."""

import numpy as np

from escalate._base.arrays import Floats


class Ranking:
    """A mean, such as success or cost, as replies are escalated from the highest score down."""

    def __init__(self, scores: Floats, kept: Floats, escalated: Floats) -> None:
        """`scores` and `kept` are by state and sample, `escalated` by state. NaN: it failed."""
        self._kept = kept.mean(axis=1)
        states, samples = np.nonzero(~np.isnan(scores))
        # Tied replies go together, so that their order in the file decides nothing.
        _, rank = np.unique(-scores[states, samples], return_inverse=True)
        self._rank = rank + 1  # Rank 0 is empty, and so gives the curve's start.
        self._state = states
        self._gain = (escalated[states] - kept[states, samples]) / scores.shape[1]

    def corners(self, weights: Floats) -> tuple[Floats, Floats]:
        """Shares escalated and the mean at each, with each state counted `weights` times."""
        weight = weights[self._state]
        steps = np.bincount(self._rank, weight).cumsum()
        gains = np.bincount(self._rank, weight * self._gain).cumsum()
        return steps / max(steps[-1], 1), (self._kept @ weights + gains) / weights.sum()


def area(shares: Floats, successes: Floats) -> float:
    return float((shares[1:] - shares[:-1]) @ (successes[1:] + successes[:-1]) / 2)
