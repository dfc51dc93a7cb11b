"""Whole episodes under one routing rule, and the search for a threshold that meets a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from escalate._base.errors import BadInput, GaveUp, Unavailable
from escalate._router.method import escalates
from escalate._router.router import NEVER
from escalate._tasks.environment import Task
from escalate.collect._eval.results import Failure
from escalate.collect._eval.step_scores import Scoring
from escalate.collect._sampling.episodes import Played, Turn, play, play_all
from escalate.collect._stages.run import Run

TOLERANCE = 0.005
"""Calibration stops once the share is this near under the budget."""
MAX_TRIALS = 8
"""Thresholds tried for one budget."""
MAX_FAULTY = 0.1
"""The share of a trial's episodes that a server's faults may cut short."""


def roll_out(
    run: Run, title: str, tasks: Sequence[Task], rule: Callable[[Turn], bool], scored: bool = True
) -> list[Played]:
    """Fresh episodes in which the strong model acts wherever `rule` says so."""

    def play_task(task: Task) -> list[Played]:
        return [
            play(run, task, attempt, lambda turn: turn.step(rule(turn)), scored)
            for attempt in range(run.job.eval.rollouts)
        ]

    return play_all(run, title, tasks, play_task)


def strong_share(episodes: Sequence[Played]) -> float:
    sides = [step.side for episode in episodes for step in episode.steps]
    return sides.count("strong") / max(len(sides), 1)


@dataclass(frozen=True)
class Threshold:
    """What one tau did on the validation tasks."""

    tau: float
    share: float
    scores: list[float]


def calibrate_in_closed_loop(
    run: Run, signal: str, score_of: Scoring
) -> tuple[dict[float, float], list[Failure]]:
    """A tau for each of the job's budgets and for 0 and 1, and the episodes that failed.

    Escalating changes the states that follow, so each candidate is rolled out. The one that is
    kept has been seen to spend no more than its budget.
    """

    failures: dict[str, Failure] = {}

    def try_out(tau: float) -> Threshold:
        scores: list[float] = []

        def rule(turn: Turn) -> bool:
            scores.append(score := score_of(turn))
            return bool(escalates(score, tau))

        title = f"Calibrating {signal} at tau {tau:.4f}"
        episodes = roll_out(run, title, run.splits.validation, rule, scored=False)
        faulty = [episode for episode in episodes if isinstance(episode.error, GaveUp)]
        if len(faulty) > MAX_FAULTY * len(episodes):
            raise Unavailable(
                f"{len(faulty)} of {len(episodes)} validation episodes were cut short, which would "
                f"skew tau. {faulty[0].failure} Put that right, and the same command resumes."
            )
        for episode in episodes:
            if error := episode.failure:
                failures[episode.task.id] = Failure(episode.task.id, f"calibrating {signal}", error)
        if not scores:
            raise BadInput(f"Every validation episode failed: {episodes[0].failure}")
        return Threshold(tau, strong_share(episodes), scores)

    trials = [try_out(NEVER)]
    thresholds = {0.0: max(max(trials[0].scores), 0.0), 1.0: 0.0}
    for budget in sorted(set(run.job.budgets) - {0.0, 1.0}):
        for _ in range(MAX_TRIALS):
            if (tau := _next_candidate(trials, budget)) is None:
                break
            trials.append(try_out(tau))
        within = [trial for trial in trials if trial.share <= budget]
        best = max(within, key=lambda trial: (trial.share, -trial.tau))
        thresholds[budget] = min(best.tau, thresholds[0.0])
    return dict(sorted(thresholds.items())), list(failures.values())


def _next_candidate(trials: list[Threshold], budget: float) -> float | None:
    """A threshold between the tried ones that bracket the budget, or None if none would help."""
    under = min((trial for trial in trials if trial.share <= budget), key=lambda trial: trial.tau)
    if budget - under.share <= TOLERANCE or under.tau == 0:
        return None
    over = max((t for t in trials if t.tau < under.tau), key=lambda t: t.tau, default=None)
    if over is None:
        # What would meet the budget if the states stayed the same, and a little more, to bracket.
        guess = float(np.quantile(under.scores, 1 - min(budget + 2 * TOLERANCE, 1)))
        lower = [score for score in under.scores if score < guess]
        return max(max(lower, default=0.0), 0.0)
    # Only a threshold that passes a score changes a rollout, so the search runs over scores.
    between = sorted({s for s in under.scores + over.scores if over.tau < s < under.tau})
    if not between:
        return None
    position = (over.share - budget + TOLERANCE / 2) / (over.share - under.share)
    return between[int(np.clip(position, 0.15, 0.85) * len(between))]
