"""Scores the stored replies of single-turn tasks against their correct answers."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._completion import Floats
from escalate._environment import Task
from escalate._messages import Message, digest
from escalate.collect._dataset import Dataset
from escalate.collect._job import SIDES
from escalate.collect._run import Run


@dataclass(frozen=True)
class Verdicts:
    """Success by state and sample."""

    weak: Floats
    strong: Floats

    @property
    def gain(self) -> Floats:
        """What escalating each weak reply would win."""
        gain: Floats = self.strong.mean(axis=1, keepdims=True) - self.weak
        return gain

    def at(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Verdicts":
        return Verdicts(self.weak[rows], self.strong[rows])


def judge(run: Run, data: Dataset) -> Verdicts | None:
    """None if the tasks have no answers."""

    def of_state(row: int) -> list[bool | None]:
        replies = [r.message for side in SIDES for r in run.labeller.replies(data.keys[row], side)]
        distinct = {digest(reply): reply for reply in replies}
        found = {name: _is_correct(run, data.tasks[row], reply) for name, reply in distinct.items()}
        return [found[digest(reply)] for reply in replies]

    table = np.array(run.map("Scoring", of_state, range(len(data.keys))), dtype=np.float64)
    samples = run.job.weak.samples
    return None if np.isnan(table).any() else Verdicts(table[:, :samples], table[:, samples:])


def _is_correct(run: Run, task: Task, reply: Message) -> bool | None:
    with closing(run.environment.start(task)) as episode:
        episode.step(reply)
        outcome = episode.outcome()
    return outcome.success if outcome else None
