"""Evaluates multi-step tasks. Every point of every curve comes from rollouts of its own."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput
from escalate._router.method import escalates
from escalate._router.router import NEVER
from escalate._router.scorer import Scorer
from escalate.collect._eval.comparison import Measured, Trial, compare, lead_over_both
from escalate.collect._eval.costs import Costs
from escalate.collect._eval.results import (
    CurvePoint,
    Estimate,
    Failure,
    Results,
    RoutedEpisode,
    RoutedStep,
)
from escalate.collect._eval.statistics import Bootstrap, Curve
from escalate.collect._eval.step_scores import Scoring, by_clusters, by_entropy, by_f_d, by_router
from escalate.collect._fit.calibration import calibrate_in_closed_loop, roll_out
from escalate.collect._fit.dataset import Dataset
from escalate.collect._fit.training import Lesson, train
from escalate.collect._job.signals import SIGNALS, SignalName
from escalate.collect._sampling.episodes import Played, Turn
from escalate.collect._stages.run import Run
from escalate.collect._store.splits import scenario_of


@dataclass(frozen=True)
class _Arm:
    """The test episodes of one routing rule. An episode that failed is no success."""

    success: Floats
    strong_steps: Floats
    steps: Floats
    cost: float

    def share(self, weights: Floats) -> float:
        return float(self.strong_steps @ weights) / max(float(self.steps @ weights), 1)

    @property
    def realized(self) -> float:
        return self.share(np.ones(len(self.steps)))


class _Noting:
    """The rule for one threshold, which keeps what it saw for the report's browser."""

    def __init__(self, score_of: Scoring, tau: float) -> None:
        self._score_of, self._tau = score_of, tau
        self._steps: defaultdict[tuple[str, int], list[RoutedStep]] = defaultdict(list)

    def __call__(self, turn: Turn) -> bool:
        score = self._score_of(turn)
        escalated = bool(escalates(score, self._tau))
        self._steps[turn.state.task, turn.attempt].append(
            RoutedStep(turn.state.key, turn.sample, turn.strong_sample, score, self._tau, escalated)
        )
        return escalated

    def episode(self, played: Played) -> RoutedEpisode:
        steps = self._steps[played.task.id, played.attempt]
        return RoutedEpisode(played.task.id, _succeeded(played), steps, played.failure)


class _Bench:
    def __init__(self, run: Run) -> None:
        self._run = run
        attempts = range(run.job.eval.rollouts)
        scenarios = [scenario_of(task) for task in run.splits.test for _ in attempts]
        self.bootstrap = Bootstrap(scenarios, run.job.seed)
        self.failures: list[Failure] = []
        self.routed: list[RoutedEpisode] = []
        self.weak = self._arm(self._play("weak", _by_chance(0)), 0)
        self.strong = self._arm(self._play("strong", _by_chance(1)), 0)

    def measure(
        self, signal: SignalName, score_of: Scoring, taus: dict[float, float]
    ) -> tuple[Measured, Measured]:
        """The signal at each budget, and random at each share that it realised."""
        read = SIGNALS[signal].weak_samples(self._run.job.weak.samples)
        arms, randoms, trials, random_trials = [], [], [], []
        for budget, tau in taus.items():
            name, noted = f"{signal}-{budget:g}", _Noting(score_of, tau)
            episodes = self._play(name, noted)
            if (signal, budget) == (self._run.job.fit.signal, self._run.job.budget):
                self.routed = list(map(noted.episode, episodes))
            arm = self._arm(episodes, read)
            random = self._arm(self._play(f"random-beside-{name}", _by_chance(arm.realized)), 0)
            arms.append(arm)
            randoms.append(random)
            trials.append(self._trial(budget, tau, arm, random))
            random_trials.append(self._trial(budget, None, random, None))
        chance = self._curve(randoms)
        return (
            Measured(self._curve(arms), chance, trials, self._line(arms)),
            Measured(chance, chance, random_trials, self._line(randoms)),
        )

    def _play(self, name: str, rule: Callable[[Turn], bool]) -> list[Played]:
        run = self._run
        episodes = roll_out(run, f"Testing {name}", run.splits.test, rule)
        if any(episode.outcome is None and not episode.failure for episode in episodes):
            raise BadInput(
                "The router is fitted, but this environment gives no outcome, so it has no curve."
            )
        self.failures += [Failure(e.task.id, name, e.failure) for e in episodes if e.failure]
        first_attempts = episodes[:: run.job.eval.rollouts]
        run.environment.export(
            run.folder / "export" / name, {e.task.id: e.replies for e in first_attempts}
        )
        return episodes

    def _arm(self, episodes: list[Played], weak_samples: int) -> _Arm:
        steps = [step for episode in episodes for step in episode.steps]
        costs = Costs.at(self._run, [step.state for step in steps])
        sent = [step.side == "strong" for step in steps]
        return _Arm(
            np.array([_succeeded(episode) for episode in episodes], dtype=np.float64),
            np.array([sum(step.side == "strong" for step in e.steps) for e in episodes]),
            np.array([len(episode.steps) for episode in episodes]),
            np.where(sent, costs.escalated(weak_samples), costs.kept(weak_samples)).sum()
            / len(episodes),
        )

    def _trial(self, budget: float, tau: float | None, arm: _Arm, random: _Arm | None) -> Trial:
        total, mean = self.bootstrap.total, self.bootstrap.mean
        share = total(arm.strong_steps) / np.maximum(total(arm.steps), 1)
        by_chance = mean(random.success) if random else None
        return Trial(budget, tau, share, mean(arm.success), arm.cost, by_chance)

    def _curve(self, arms: list[_Arm]) -> Curve:
        """Straight lines through the arms, from all weak to all strong."""
        successes = np.array([arm.success for arm in (self.weak, *arms, self.strong)])

        def corners(weights: Floats) -> tuple[Floats, Floats]:
            shares = np.array([0, *(arm.share(weights) for arm in arms), 1])
            order = np.argsort(shares, kind="stable")
            return shares[order], successes[order] @ weights / weights.sum()

        return self.bootstrap.curve(corners)

    def _line(self, arms: list[_Arm]) -> list[CurvePoint]:
        rate, mean = self.bootstrap.rate, self.bootstrap.mean
        return [
            CurvePoint(arm.realized, *rate(mean(arm.success)), arm.cost)
            for arm in sorted([self.weak, *arms, self.strong], key=lambda arm: arm.realized)
        ]


def evaluate_closed_loop(
    run: Run, saved: Scorer, fitted_on: Dataset
) -> tuple[Results, list[RoutedEpisode]]:
    job = run.job
    scorings = _scorings(run, saved, fitted_on)
    thresholds: dict[SignalName, dict[float, float]] = {}
    failures: list[Failure] = []
    for signal, score_of in scorings.items():
        if signal == job.fit.signal:
            thresholds[signal] = {budget: saved.router.tau(budget) for budget in job.budgets}
        else:
            found, failed = calibrate_in_closed_loop(run, signal, score_of)
            thresholds[signal] = {b: found[b] if b else NEVER for b in job.budgets}
            failures += failed

    bench = _Bench(run)
    measured: dict[SignalName, Measured] = {}
    for signal, score_of in scorings.items():
        measured[signal], random = bench.measure(signal, score_of, thresholds[signal])
        if signal == job.fit.signal:
            measured["random"] = random
    gap = bench.bootstrap.mean(bench.strong.success - bench.weak.success)
    results = Results(
        metric="success",
        tasks=len(run.splits.test),
        weak=float(bench.weak.success.mean()),
        strong=float(bench.strong.success.mean()),
        gap=Estimate(*bench.bootstrap.rate(gap, least=-1)),
        weak_cost=bench.weak.cost,
        strong_cost=bench.strong.cost,
        over_both=lead_over_both(measured[job.fit.signal], job.budget, bench.bootstrap),
        reach=None,
        signals=compare(measured, bench.bootstrap, job.weak.samples),
        failures=failures + bench.failures,
    )
    return results, bench.routed


def _scorings(run: Run, saved: Scorer, data: Dataset) -> dict[SignalName, Scoring]:
    """Each signal buys rollouts of its own, so the baselines are tested only on request."""
    job = run.job
    if asked := [name for name in job.eval.signals or () if SIGNALS[name].reference]:
        raise BadInput(
            f"`{asked[0]}` needs a verdict for each reply, which only single-turn tasks have. "
            "Take it out of eval.signals."
        )
    scorers = {job.fit.signal: saved}
    if "corrected" not in scorers:
        scorers["corrected"] = train("corrected", data, Lesson.of(run, data))[0]
    scorings: dict[SignalName, Scoring] = {n: by_router(run, s) for n, s in scorers.items()}
    if job.wants("raw"):
        scorings["raw"] = by_f_d(run, scorers["corrected"])
    if job.wants("entropy", unasked=False):
        scorings["entropy"] = by_entropy(run)
    for name in ("self_consistency", "semantic_entropy"):
        if job.wants(name, unasked=False):
            scorings[name] = by_clusters(run, name)
    return scorings


def _by_chance(chance: float) -> Callable[[Turn], bool]:
    return lambda turn: turn.luck < chance


def _succeeded(episode: Played) -> bool:
    return bool(episode.outcome and episode.outcome.success)
