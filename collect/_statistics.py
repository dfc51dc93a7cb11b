"""Curves, their summaries, and intervals from resampling whole scenarios."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from escalate._completion import Floats

DRAWS = 1000


class Bootstrap:
    """The same draws serve every figure, so differences between figures are paired."""

    def __init__(self, scenarios: Sequence[str], seed: int) -> None:
        names, self._scenario = np.unique(scenarios, return_inverse=True)
        self._count = len(names)
        self._seed = seed % 2**32

    def apply(self, figure: Callable[[Floats], ArrayLike]) -> Floats:
        """`figure` of each row's weight: first for the data as they are, then for each draw."""
        return np.array([figure(weights) for weights in self._weights()], dtype=np.float64)

    def _weights(self) -> Iterator[Floats]:
        yield np.ones(len(self._scenario))
        generator = np.random.default_rng(self._seed)
        for _ in range(DRAWS):
            drawn = generator.integers(self._count, size=self._count)
            yield np.bincount(drawn, minlength=self._count)[self._scenario].astype(np.float64)

    def success(self, values: Floats) -> tuple[float, float, float]:
        """A mean of values from 0 to 1, and its interval."""
        return self.rate(lambda weights: np.average(values, weights=weights), least=0)

    def rate(self, figure: Callable[[Floats], ArrayLike], least: int) -> tuple[float, float, float]:
        """A figure from `least` to 1, such as a rate or a difference of two, and its interval."""
        draws = self.apply(figure)
        value, (low, high) = draws[0], np.quantile(draws[1:], [0.025, 0.975])
        if np.isclose(low, high):
            # Resampling finds no doubt where all scenarios agree. But this share may be unseen.
            unseen = 1 - 0.025 ** (1 / self._count)
            low, high = value - unseen * (value - least), value + unseen * (1 - value)
        return float(value), float(low), float(high)


def interval(draws: Floats) -> tuple[float | None, float | None]:
    """The 95% interval of `Bootstrap.apply`'s result. Undefined draws count against both ends."""
    low = np.quantile(np.nan_to_num(draws[1:], nan=-np.inf), 0.025, method="lower")
    high = np.quantile(np.nan_to_num(draws[1:], nan=np.inf), 0.975, method="higher")
    bounded = np.isfinite([draws[0], low, high]).all()
    return (float(low), float(high)) if bounded else (None, None)


def apgr(shares: Floats, successes: Floats) -> float:
    """The area under PGR, for a curve from share 0 to share 1. NaN unless strong beats weak."""
    gap = successes[-1] - successes[0]
    if not gap > 1e-9:
        return np.nan
    area = np.diff(shares) @ (successes[1:] + successes[:-1]) / 2
    return float((area - successes[0]) / gap)


class Ranking:
    """Success as single-turn replies are escalated from the highest score down."""

    def __init__(self, scores: Floats, weak: Floats, strong: Floats) -> None:
        """`scores` and `weak` are by task and sample, `strong` by task. NaN: the task failed."""
        self._weak = weak.mean(axis=1)
        tasks, samples = np.nonzero(~np.isnan(scores))
        # Tied replies go together, so that their order in the file decides nothing.
        _, self._rank = np.unique(-scores[tasks, samples], return_inverse=True)
        self._task = tasks
        self._gain = (strong[tasks] - weak[tasks, samples]) / scores.shape[1]

    def curve(self, weights: Floats) -> tuple[Floats, Floats]:
        """Shares escalated and the success at each, with each task counted `weights` times."""
        weight = weights[self._task]
        steps = np.cumsum(np.append(0, np.bincount(self._rank, weight)))
        gains = np.cumsum(np.append(0, np.bincount(self._rank, weight * self._gain)))
        return steps / max(steps[-1], 1), (self._weak @ weights + gains) / weights.sum()
