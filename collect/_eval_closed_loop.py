"""Evaluates multi-step tasks. Every point of every curve comes from rollouts of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from escalate._completion import Floats
from escalate._errors import BadInput
from escalate._router import NEVER, DisagreementRouter
from escalate.collect._episode import Turn
from escalate.collect._results import CurvePoint, Estimate, Failure, Point, Results, SignalResult
from escalate.collect._rollouts import above, calibrate_in_closed_loop, roll_out
from escalate.collect._run import Run
from escalate.collect._splits import scenario_of
from escalate.collect._statistics import Bootstrap, apgr, interval


@dataclass(frozen=True)
class _Arm:
    """The test episodes of one routing rule. An episode that failed is no success."""

    success: Floats
    strong_steps: Floats
    steps: Floats

    def share(self, weights: Floats) -> float:
        return float(self.strong_steps @ weights) / max(float(self.steps @ weights), 1)

    def rate(self, weights: Floats) -> float:
        return float(np.average(self.success, weights=weights))


@dataclass
class _Bench:
    run: Run
    bootstrap: Bootstrap
    failures: list[Failure]

    def arm(self, name: str, rule: Callable[[Turn], bool]) -> _Arm:
        run = self.run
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
        return _Arm(
            np.array([bool(e.outcome and e.outcome.success) for e in episodes], dtype=np.float64),
            np.array([sum(step.side == "strong" for step in e.steps) for e in episodes]),
            np.array([len(episode.steps) for episode in episodes]),
        )

    def difference(self, a: _Arm, b: _Arm) -> Estimate:
        return Estimate(*self.bootstrap.rate(lambda w: a.rate(w) - b.rate(w), least=-1))

    def point(self, budget: float, arm: _Arm, tau: float | None, random: _Arm | None) -> Point:
        over_random = self.difference(arm, random) if random else None
        success = self.bootstrap.success(arm.success)
        return Point(budget, _realized(arm), *success, tau, over_random)

    def area(self, arms: list[_Arm]) -> Floats:
        """APGR under straight lines through the arms, from all weak to all strong."""

        def figure(weights: Floats) -> float:
            shares = np.array([0, *(arm.share(weights) for arm in arms[1:-1]), 1])
            order = np.argsort(shares, kind="stable")
            return apgr(shares[order], np.array([arm.rate(weights) for arm in arms])[order])

        return self.bootstrap.apply(figure)

    def result(self, arms: list[_Arm], random: list[_Arm], points: list[Point]) -> SignalResult:
        area = self.area(arms)
        curve = [
            CurvePoint(_realized(arm), *self.bootstrap.success(arm.success))
            for arm in sorted(arms, key=_realized)
        ]
        over_random = Estimate.of(area - self.area(random))
        return SignalResult(Estimate.of(area).value, *interval(area), over_random, points, curve)


def evaluate_closed_loop(run: Run, router: DisagreementRouter) -> Results:
    job = run.job
    raw, failures = calibrate_in_closed_loop(run, router, "raw")
    thresholds = {
        "corrected": {budget: router.tau(budget) for budget in job.budgets},
        "raw": {budget: raw[budget] if budget else NEVER for budget in job.budgets},
    }
    scenarios = [scenario_of(task) for task in run.splits.test for _ in range(job.eval.rollouts)]
    bench = _Bench(run, Bootstrap(scenarios, job.seed), failures)
    weak, strong = bench.arm("weak", _by_chance(0)), bench.arm("strong", _by_chance(1))

    signals = {}
    for signal, taus in thresholds.items():
        arms, randoms, points = [], [], []
        for budget, tau in taus.items():
            arm = bench.arm(f"{signal}-{budget:g}", above(run, router, signal, tau))
            random = bench.arm(f"random-beside-{signal}-{budget:g}", _by_chance(_realized(arm)))
            arms.append(arm)
            randoms.append(random)
            points.append(bench.point(budget, arm, tau, random))
        baseline = [weak, *randoms, strong]
        signals[signal] = bench.result([weak, *arms, strong], baseline, points)
        if signal == "corrected":
            points = [bench.point(b, arm, None, None) for b, arm in zip(taus, randoms, strict=True)]
            shown_random = bench.result(baseline, baseline, points)
    return Results(
        metric="success",
        tasks=len(run.splits.test),
        weak=float(weak.success.mean()),
        strong=float(strong.success.mean()),
        gap=bench.difference(strong, weak),
        signals=signals | {"random": shown_random},
        failures=bench.failures,
    )


def _by_chance(chance: float) -> Callable[[Turn], bool]:
    return lambda turn: turn.luck < chance


def _realized(arm: _Arm) -> float:
    return arm.share(np.ones(len(arm.steps)))
