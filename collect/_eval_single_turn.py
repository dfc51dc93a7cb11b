"""Evaluates single-turn tasks by re-ranking stored replies, which is exact for one step."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from escalate._completion import Floats
from escalate._environment import Task
from escalate._method import calibrate_budget, escalates
from escalate._router import NEVER, DisagreementRouter
from escalate.collect._dataset import Dataset, load_dataset
from escalate.collect._job import SIDES
from escalate.collect._results import CurvePoint, Estimate, Point, Results, SignalResult
from escalate.collect._run import Run
from escalate.collect._splits import folds_of, scenario_of
from escalate.collect._statistics import Bootstrap, Ranking, apgr, interval
from escalate.collect._training import SIGNALS, Predictions, train

_SHARES = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class _Fold:
    """Test tasks, predicted by a router that saw none of them, and that router's validation."""

    rows: NDArray[np.intp]
    test: Predictions
    validation: Predictions


def evaluate_single_turn(run: Run, router: DisagreementRouter, fitted_on: Dataset) -> Results:
    if run.splits.cross_validated:
        candidates, data, folds = run.splits.train, fitted_on, list(_refitted(run, fitted_on))
    else:
        candidates, data = run.splits.test, load_dataset(run, run.splits.test, run.phases)
        held = fitted_on.where(fitted_on.of(run.splits.validation))
        test, validation = (Predictions.by(router, d.prompts, d.replies) for d in (data, held))
        folds = [_Fold(np.arange(len(data.keys)), test, validation)]

    ended, labelled = run.store.episodes(1), set(data.tasks)
    failed = [task for task in candidates if ended.get(task.id) and task not in labelled]
    verdicts = _correctness(run, data)
    # The strong model agrees with itself only 1 - g of the time, so that is the curve's top.
    weak, strong = verdicts or (1 - data.d, 1 - data.g)
    # A task that failed has no score and is wrong for every signal at every budget.
    table = _Table(
        np.pad(weak, [(0, len(failed)), (0, 0)]),
        np.pad(strong, (0, len(failed))),
        len(data.keys),
        Bootstrap([scenario_of(task) for task in data.tasks + failed], run.job.seed),
    )
    signals = {name: table.signal(name, folds, run.job.budgets) for name in SIGNALS}
    signals["random"] = table.random(run.job.budgets)
    gain = table.strong - table.weak.mean(axis=1)
    return Results(
        metric="accuracy" if verdicts else "agreement",
        tasks=len(table.strong),
        weak=float(table.weak.mean()),
        strong=float(table.strong.mean()),
        gap=Estimate(*table.bootstrap.rate(lambda w: np.average(gain, weights=w), least=-1)),
        signals=signals,
    )


def _refitted(run: Run, data: Dataset) -> Iterator[_Fold]:
    """For each fold, a router whose probes, penalties and thresholds come from the others."""
    folds = np.array(folds_of(data.scenarios, run.job.seed))
    for fold in np.unique(folds):
        router, validation = train(data.where(folds != fold), run.job)
        test = data.where(folds == fold)
        predictions = Predictions.by(router, test.prompts, test.replies)
        yield _Fold(np.flatnonzero(folds == fold), predictions, validation)


def _correctness(run: Run, data: Dataset) -> tuple[Floats, Floats] | None:
    """Each weak sample's verdict and the strong samples' mean, if the tasks have answers."""
    weak, strong = (
        np.array(
            [
                [_is_correct(run, task, reply.message) for reply in run.labeller.replies(key, side)]
                for key, task in zip(data.keys, data.tasks, strict=True)
            ],
            dtype=np.float64,
        )
        for side in SIDES
    )
    return None if np.isnan(weak).any() else (weak, strong.mean(axis=1))


def _is_correct(run: Run, task: Task, reply: dict[str, object]) -> bool | None:
    with closing(run.environment.start(task)) as episode:
        episode.step(reply)
        outcome = episode.outcome()
    return outcome.success if outcome else None


@dataclass(frozen=True)
class _Table:
    """Verdicts by task. The first `decided` tasks have scores, and the rest failed."""

    weak: Floats
    strong: Floats
    decided: int
    bootstrap: Bootstrap

    def signal(self, name: str, folds: list[_Fold], budgets: list[float]) -> SignalResult:
        scores = np.full(self.weak.shape, np.nan)
        for fold in folds:
            scores[fold.rows] = fold.test.scores(name)
        points = []
        for budget in budgets:
            taus = np.full((len(scores), 1), NEVER)
            for fold in folds if budget else ():
                taus[fold.rows] = calibrate_budget(fold.validation.scores(name), budget)
            tau = float(taus[0, 0]) if len(folds) == 1 else None
            points.append(self._point(budget, escalates(scores, taus).astype(np.float64), tau))
        return self._result(scores, points)

    def random(self, budgets: list[float]) -> SignalResult:
        """The expectation over all random choices, which is what one tied score gives."""
        scores = np.full(self.weak.shape, np.nan)
        scores[: self.decided] = 0
        points = [self._point(b, np.where(np.isnan(scores), 0, b), None) for b in budgets]
        return self._result(scores, [replace(point, over_random=None) for point in points])

    def _point(self, budget: float, escalated: Floats, tau: float | None) -> Point:
        gain = self.strong[:, None] - self.weak
        won, possible, share = ((escalated * gain).mean(1), gain.mean(1), escalated.mean(1))

        def over_random(weights: Floats) -> float:
            realized = (share @ weights) / max(weights[: self.decided].sum(), 1)
            return float(np.average(won - realized * possible, weights=weights))

        return Point(
            budget,
            float(share[: self.decided].mean()),
            *self.bootstrap.success(self.weak.mean(axis=1) + won),
            tau,
            Estimate(*self.bootstrap.rate(over_random, least=-1)),
        )

    def _result(self, scores: Floats, points: list[Point]) -> SignalResult:
        ranking = Ranking(scores, self.weak, self.strong)

        def figures(weights: Floats) -> Floats:
            shares, successes = ranking.curve(weights)
            chance = apgr(shares[[0, -1]], successes[[0, -1]])
            return np.append(
                np.interp(_SHARES, shares, successes), [apgr(shares, successes), chance]
            )

        *heights, area, chance = self.bootstrap.apply(figures).T
        curve = [
            CurvePoint(float(share), float(draws[0]), *np.quantile(draws[1:], [0.025, 0.975]))
            for share, draws in zip(_SHARES, heights, strict=True)
        ]
        return SignalResult(
            Estimate.of(area).value, *interval(area), Estimate.of(area - chance), points, curve
        )
