"""Evaluates single-turn tasks by re-ranking stored replies, which is exact for one step."""

from dataclasses import dataclass, replace

import numpy as np

from escalate._base.arrays import Floats
from escalate._router.method import calibrate_budget, escalates
from escalate._router.router import NEVER
from escalate._router.scorer import Scorer
from escalate.collect._eval.comparison import Measured, Trial, compare, lead_over_both
from escalate.collect._eval.costs import Costs
from escalate.collect._eval.held_out import Fold, Scored, scored_folds
from escalate.collect._eval.marks import Verdicts, judge
from escalate.collect._eval.results import (
    CurvePoint,
    Estimate,
    Results,
    RoutedEpisode,
    RoutedStep,
    Selection,
)
from escalate.collect._eval.selection import scores_when_serving, selections
from escalate.collect._eval.statistics import SHARES, Bootstrap, Curve, Ranking
from escalate.collect._fit.dataset import Dataset, nothing_labelled
from escalate.collect._job.signals import SIGNALS, SignalName
from escalate.collect._sampling.workers import console
from escalate.collect._stages.run import Run
from escalate.collect._store.splits import scenario_of

_DRAWN = range(0, len(SHARES), 5)


def evaluate_single_turn(
    run: Run, saved: Scorer, data: Dataset
) -> tuple[Results, list[RoutedEpisode]]:
    job, splits = run.job, run.splits
    candidates = splits.test or splits.train
    if not data.of(candidates).any():
        raise nothing_labelled(run)
    references = any(job.wants(name) for name, signal in SIGNALS.items() if signal.reference)
    verdicts, failures = judge(run, data, data.of(candidates) | references)
    folds = scored_folds(run, data, verdicts if verdicts.complete else None, saved)
    rows = np.concatenate([fold.test.rows for fold in folds])
    has_answers = verdicts.at(rows).complete

    ended, labelled = run.store.episodes(1), set(data.tasks)
    failed = [task for task in candidates if ended.get(task.id) and task not in labelled]
    # The strong model agrees with itself only 1 - g of the time, so that is the curve's top.
    success = (verdicts if has_answers else Verdicts(1 - data.d, 1 - data.g[:, None])).at(rows)
    tasks = [data.tasks[row] for row in rows] + failed
    table = _Table(
        folds,
        success.weak,
        success.strong.mean(axis=1),
        Costs.at(run, [data.keys[row] for row in rows]),
        len(failed),
        Bootstrap([scenario_of(task) for task in tasks], job.seed),
    )
    names = [name for name in SIGNALS if name in folds[0].test.scores and job.wants(name)]
    for name in sorted(set(job.eval.signals or ()) - {*names, "default", "random"}):
        console.print(f"Warning: {name} is left out. It needs {SIGNALS[name].needs}.")
    chance = table.curve("random")
    measured = {
        name: table.measure(name, job.budgets, job.weak.samples, chance)
        for name in [*names, "random"]
    }
    weak, strong = table.mean(table.weak.mean(axis=1)), table.mean(table.strong)
    results = Results(
        metric="accuracy" if has_answers else "agreement",
        tasks=len(tasks),
        weak=float(weak[0]),
        strong=float(strong[0]),
        gap=Estimate(*table.bootstrap.rate(strong - weak, least=-1)),
        weak_cost=float(table.mean(table.costs.kept(1))[0]),
        strong_cost=float(table.mean(table.costs.strong)[0]),
        over_both=lead_over_both(measured[job.fit.signal], job.budget, table.bootstrap),
        reach=float(escalates(table.scores(job.fit.signal), 0).mean()),
        signals=compare(measured, table.bootstrap, job.weak.samples),
        selection=_selection_rules(table, names, job.budget),
        failures=failures,
    )

    scores, taus = table.scores(job.fit.signal)[:, 0], table.taus(job.fit.signal, job.budget)
    episodes = []
    for place, row in enumerate(rows):
        escalated = bool(escalates(scores[place], taus[place]))
        step = RoutedStep(data.keys[row], 0, 0, float(scores[place]), taus[place], escalated)
        served = success.strong if escalated else success.weak
        correct = bool(served[place, 0]) if has_answers else None
        episodes.append(RoutedEpisode(data.tasks[row].id, correct, [step]))
    episodes += [RoutedEpisode(task.id, False, [], ended[task.id]) for task in failed]
    return results, episodes


@dataclass(frozen=True)
class _Table:
    """The test states, fold after fold. A failed task is wrong for every signal and budget."""

    folds: list[Fold]
    weak: Floats
    strong: Floats
    costs: Costs
    failed: int
    bootstrap: Bootstrap

    def scores(self, name: SignalName) -> Floats:
        if name == "random":
            return np.zeros_like(self.weak)  # One tie gives the expectation over all choices.
        return np.concatenate([fold.test.scores[name] for fold in self.folds])

    def taus(self, name: SignalName, budget: float) -> list[float]:
        """For each test state, the threshold of its fold."""
        taus: list[float] = []
        for fold in self.folds:
            tau = calibrate_budget(fold.validation.scores[name], budget) if budget else NEVER
            taus += [tau] * len(fold.test.rows)
        return taus

    def mean(self, values: Floats) -> Floats:
        return self.bootstrap.mean(self._padded(values))

    def curve(self, name: SignalName) -> Curve:
        return self.bootstrap.curve(self._ranking(name, self.weak, self.strong).corners)

    def measure(
        self, name: SignalName, budgets: list[float], samples: int, chance: Curve
    ) -> Measured:
        curve = chance if name == "random" else self.curve(name)
        read = SIGNALS[name].weak_samples(samples)
        kept = np.broadcast_to(self.costs.kept(read)[:, None], self.weak.shape)
        spending = self._ranking(name, kept, self.costs.escalated(read))
        costs = np.interp(SHARES, *spending.corners(np.ones(len(kept) + self.failed)))
        line = [
            CurvePoint(round(SHARES[i], 2), *self.bootstrap.rate(curve.heights[:, i]), costs[i])
            for i in _DRAWN
        ]
        return Measured(curve, chance, [self.trial(name, b, read) for b in budgets], line)

    def trial(self, name: SignalName, budget: float, weak_samples: int) -> Trial:
        if name == "random":
            tau, escalated = None, np.full(self.weak.shape, budget)
        else:
            taus = self.taus(name, budget)
            tau = taus[0] if len(self.folds) == 1 else None
            escalated = escalates(self.scores(name), np.array(taus)[:, None]).astype(np.float64)
        weak, sent = self.weak.mean(axis=1), escalated.mean(axis=1)
        share = self.mean(sent) / np.maximum(self.mean(np.ones(len(sent))), 1e-12)
        success = self.mean(weak + (escalated * (self.strong[:, None] - self.weak)).mean(axis=1))
        by_chance = self.mean(weak) + share * self.mean(self.strong - weak)
        costs = self.costs
        paid = (1 - sent) * costs.kept(weak_samples) + sent * costs.escalated(weak_samples)
        cost = float(self.mean(paid)[0])
        return Trial(budget, tau, share, success, cost, None if name == "random" else by_chance)

    def _ranking(self, name: SignalName, kept: Floats, escalated: Floats) -> Ranking:
        scores = self._padded(self.scores(name), np.nan)
        return Ranking(scores, self._padded(kept), self._padded(escalated))

    def _padded(self, values: Floats, filler: float = 0) -> Floats:
        return np.concatenate([values, np.full((self.failed, *values.shape[1:]), filler)])


def _selection_rules(table: _Table, names: list[SignalName], budget: float) -> dict[str, Selection]:
    """Each rule under each signal that reads replies. Every sample takes its turn as `first`."""
    samples = table.weak.shape[1]

    def summary(table: _Table, drawn: int) -> Selection:
        points = {
            str(name): table.trial(name, budget, max(read, drawn)).point(table.bootstrap, None)
            for name in names
            if (read := SIGNALS[name].weak_samples(samples))
        }
        alone = table.bootstrap.rate(table.mean(table.weak.mean(axis=1)))
        return Selection(drawn, Estimate(*alone), points)

    def serving(part: Scored, rule: str) -> Scored:
        chosen = selections(part.scores, part.cluster_sizes)[rule]
        return replace(part, scores=scores_when_serving(part.scores, chosen))

    results = {"first": summary(table, 1)}
    by_fold = [selections(fold.test.scores, fold.test.cluster_sizes) for fold in table.folds]
    for rule in by_fold[0] if samples > 1 else ():
        folds = [Fold(serving(f.test, rule), serving(f.validation, rule)) for f in table.folds]
        chosen = np.concatenate([choices[rule] for choices in by_fold])
        weak = np.take_along_axis(table.weak, chosen[:, None], axis=1)
        results[rule] = summary(replace(table, folds=folds, weak=weak), samples)
    return results
