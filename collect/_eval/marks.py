"""Scores the stored replies of single-turn tasks against their correct answers."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput, Unavailable, described
from escalate._chat.messages import Message, digest
from escalate._tasks.environment import Task
from escalate.collect._eval.results import Failure
from escalate.collect._fit.dataset import Dataset
from escalate.collect._job.job import SIDES
from escalate.collect._stages.run import Run


@dataclass(frozen=True)
class Verdicts:
    """Success by state and sample. NaN where there is no verdict."""

    weak: Floats
    strong: Floats

    @property
    def complete(self) -> bool:
        return not np.isnan(self.gain).any()

    @property
    def gain(self) -> Floats:
        """What escalating each weak reply would win."""
        gain: Floats = self.strong.mean(axis=1, keepdims=True) - self.weak
        return gain

    def at(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Verdicts":
        return Verdicts(self.weak[rows], self.strong[rows])


def judge(run: Run, data: Dataset, wanted: NDArray[np.bool_]) -> tuple[Verdicts, list[Failure]]:
    """The verdicts of the `wanted` states. A reply whose scoring fails is wrong, and is listed."""
    samples = run.job.weak.samples
    table = np.full((len(wanted), samples + run.job.strong.samples), np.nan)
    errors: dict[str, str] = {}

    def verdict(task: Task, reply: Message) -> bool | None:
        try:
            return _is_correct(run, task, reply)
        except (BadInput, Unavailable):
            raise
        except Exception as error:
            errors[task.id] = described(error)
            return False

    def fill(row: int) -> None:
        replies = [r.message for side in SIDES for r in run.labeller.replies(data.keys[row], side)]
        distinct = {digest(reply): reply for reply in replies}
        found = {name: verdict(data.tasks[row], reply) for name, reply in distinct.items()}
        table[row] = [found[digest(reply)] for reply in replies]

    run.map("Scoring", fill, np.flatnonzero(wanted).tolist())
    failures = [Failure(task, "scoring", error) for task, error in sorted(errors.items())]
    return Verdicts(table[:, :samples], table[:, samples:]), failures


def _is_correct(run: Run, task: Task, reply: Message) -> bool | None:
    with closing(run.environment.start(task)) as episode:
        episode.step(reply)
        outcome = episode.outcome()
    return outcome.success if outcome else None
