"""The labelled states of some tasks, to fit on. Their features stay on disk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput, RequestFailed
from escalate._features.parts import Part, Parts
from escalate._tasks.environment import Task
from escalate.collect._fit.disk_array import DiskArray
from escalate.collect._stages.run import Run
from escalate.collect._store.splits import scenario_of

STATES_AT_ONCE = 128


@dataclass(frozen=True)
class Dataset:
    """One entry for each distinct state. `parts` and `d` have a second axis of weak samples."""

    keys: list[str]
    tasks: list[Task]
    parts: Mapping[Part, DiskArray]
    d: Floats
    g: Floats

    @property
    def scenarios(self) -> list[str]:
        return [scenario_of(task) for task in self.tasks]

    def where(self, chosen: NDArray[np.bool_]) -> "Dataset":
        rows = np.flatnonzero(chosen)
        keys, tasks = [self.keys[i] for i in rows], [self.tasks[i] for i in rows]
        parts = {name: values.view(rows) for name, values in self.parts.items()}
        return Dataset(keys, tasks, parts, self.d[rows], self.g[rows])

    def of(self, tasks: Sequence[Task]) -> NDArray[np.bool_]:
        """Which states belong to these tasks."""
        wanted = set(tasks)
        return np.array([task in wanted for task in self.tasks])

    def whole(self, names: Iterable[Part]) -> Parts:
        """Those of these parts that there are, read into memory. For cues, which are small."""
        states = np.arange(len(self.keys))
        return {name: self.parts[name][states] for name in names if name in self.parts}

    def batches(self) -> Iterator[Parts]:
        for start in range(0, len(self.keys), STATES_AT_ONCE):
            states = np.arange(start, min(start + STATES_AT_ONCE, len(self.keys)))
            yield {name: values[states] for name, values in self.parts.items()}


def labelled_states(run: Run, tasks: Sequence[Task], phases: Sequence[int]) -> dict[str, Task]:
    """The states that these phases visited and labelled, each with its task, in a fixed order."""
    visited = {
        step.state: task
        for task in sorted(tasks, key=lambda task: task.id)
        for phase in phases
        for step in run.store.steps(phase, task.id)
    }
    return {key: task for key, task in visited.items() if run.labeller.is_labelled(key)}


def load_dataset(run: Run, tasks: Sequence[Task]) -> Dataset:
    return dataset_of(run, labelled_states(run, tasks, run.phases))


def dataset_of(run: Run, states: dict[str, Task]) -> Dataset:
    """Targets are made afresh from raw replies. Features are computed if they are missing."""
    if not states:
        raise nothing_labelled(run)
    keys, samples = list(states), range(run.job.weak.samples)
    parts: dict[Part, DiskArray] = {}

    def compute_features(key: str) -> None:
        try:
            run.sampler.features(key, samples)
        except RequestFailed as error:
            raise BadInput(f"No features for task {states[key].id}: {error}") from error

    def read(key: str) -> tuple[Floats, float]:
        for name, values in run.sampler.parts(run.store.state(key), samples).items():
            if name not in parts:
                parts[name] = DiskArray(run.folder, values.shape)
            parts[name].append(values)
        return run.labeller.targets(key)

    missing = [key for key in keys if not run.sampler.has_features(key)]
    run.map("Computing features", compute_features, missing)
    d, g = zip(*run.map("Reading states", read, keys, threads=1), strict=True)
    common = {name: values for name, values in parts.items() if values.shape[0] == len(keys)}
    return Dataset(keys, list(states.values()), common, np.array(d), np.array(g))


def nothing_labelled(run: Run) -> BadInput:
    return BadInput(
        f"{run.folder} holds no labelled state for these tasks and settings. "
        "Run `escalate collect` with the same job first."
    )
