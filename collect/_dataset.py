"""The labelled states of some tasks, as arrays to fit on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._completion import Floats
from escalate._environment import Task
from escalate._errors import BadInput, RequestFailed
from escalate._scorer import Parts
from escalate.collect._run import Run
from escalate.collect._splits import scenario_of


@dataclass(frozen=True)
class Dataset:
    """One entry for each distinct state. `parts` and `d` have a second axis of weak samples."""

    keys: list[str]
    tasks: list[Task]
    parts: Parts
    d: Floats
    g: Floats

    @property
    def scenarios(self) -> list[str]:
        return [scenario_of(task) for task in self.tasks]

    def where(self, chosen: NDArray[np.bool_]) -> "Dataset":
        rows = np.flatnonzero(chosen)
        keys, tasks = [self.keys[i] for i in rows], [self.tasks[i] for i in rows]
        parts = {name: values[rows] for name, values in self.parts.items()}
        return Dataset(keys, tasks, parts, self.d[rows], self.g[rows])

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
        raise nothing_labelled(run)

    def read(key: str) -> Parts:
        try:
            return run.sampler.parts(run.store.state(key), range(run.job.weak.samples))
        except RequestFailed as error:
            raise BadInput(f"No features for task {states[key].id}: {error}") from error

    found = run.map("Reading features", read, list(states))
    common = [name for name in found[0] if all(name in state for state in found)]
    parts = {name: np.array([state[name] for state in found]) for name in common}
    d, g = zip(*map(run.labeller.targets, states), strict=True)
    return Dataset(list(states), list(states.values()), parts, np.array(d), np.array(g))


def nothing_labelled(run: Run) -> BadInput:
    return BadInput(
        f"{run.folder} holds no labelled state for these tasks and settings. "
        "Run `escalate collect` with the same job first."
    )
