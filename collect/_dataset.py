"""The labelled states of some tasks, as arrays to fit on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._completion import Features, Floats
from escalate._environment import Task
from escalate._errors import BadInput, RequestFailed
from escalate.collect._run import Run
from escalate.collect._splits import scenario_of


@dataclass(frozen=True)
class Dataset:
    """One entry for each distinct state. `replies` and `d` have a second axis of weak samples."""

    keys: list[str]
    tasks: list[Task]
    prompts: Floats
    replies: Floats
    d: Floats
    g: Floats

    @property
    def scenarios(self) -> list[str]:
        return [scenario_of(task) for task in self.tasks]

    def where(self, chosen: NDArray[np.bool_]) -> "Dataset":
        rows = np.flatnonzero(chosen)
        keys, tasks = [self.keys[i] for i in rows], [self.tasks[i] for i in rows]
        arrays = (self.prompts, self.replies, self.d, self.g)
        return Dataset(keys, tasks, *(array[rows] for array in arrays))

    def of(self, tasks: Sequence[Task]) -> NDArray[np.bool_]:
        """Which states belong to these tasks."""
        wanted = set(tasks)
        return np.array([task in wanted for task in self.tasks])


def labelled_states(run: Run, tasks: Sequence[Task], phases: Sequence[int]) -> dict[str, Task]:
    """The states that these phases visited and labelled, each with its task, in a fixed order."""
    visited = {
        step.state: task
        for task in sorted(tasks, key=lambda task: task.id)
        for phase in phases
        for step in run.store.steps(phase, task.id)
    }
    return {key: task for key, task in visited.items() if run.labeller.is_labelled(key)}


def load_dataset(run: Run, tasks: Sequence[Task], phases: Sequence[int]) -> Dataset:
    """Targets are made afresh from raw replies. Features are computed if they are missing."""
    states = labelled_states(run, tasks, phases)
    if not states:
        raise BadInput(
            f"{run.folder} holds no labelled state for these tasks and settings. "
            "Run `escalate collect` with the same job first."
        )

    def read(key: str) -> Features:
        try:
            return run.sampler.features(key, range(run.job.weak.samples))
        except RequestFailed as error:
            raise BadInput(f"No features for task {states[key].id}: {error}") from error

    features = run.map("Reading features", read, list(states))
    d, g = zip(*map(run.labeller.targets, states), strict=True)
    return Dataset(
        list(states),
        list(states.values()),
        np.array([state.prompt for state in features]),
        np.array([state.replies for state in features]),
        np.array(d),
        np.array(g),
    )
