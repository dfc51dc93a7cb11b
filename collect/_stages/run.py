"""A job at work in its folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from escalate._base.errors import BadInput
from escalate._router import Router
from escalate._tasks import Environment, Recording, Task
from escalate.collect._fit import Dataset, Lesson, read_dataset, train
from escalate.collect._job import Job, Learned
from escalate.collect._sampling import Dagger, fitted_to, require_unchanged
from escalate.collect._store import Splits, Store, open_store, split_tasks
from escalate.collect._traffic import Traffic


@dataclass(frozen=True)
class Run:
    """Only the stages hold one. They hand its parts to the folders below."""

    job: Job
    environment: Environment
    folder: Path
    store: Store
    dagger: Dagger
    splits: Splits

    @property
    def phases(self) -> range:
        if isinstance(self.environment, Traffic):
            return self.environment.phases
        return range(1, 2 if self.environment.single_turn else self.job.collect.phases + 1)

    @property
    def labelled_tasks(self) -> list[Task]:
        """Multi-step test tasks are only ever rolled out, so labelling them would be waste."""
        test = self.splits.test if self.environment.single_turn else []
        return self.splits.known + test

    def dataset(self, tasks: Sequence[Task], phases: range | None = None) -> Dataset:
        states = self.dagger.labeller.states_of(tasks, phases or self.phases)
        return read_dataset(states, self.dagger.labeller, self.dagger.player.pool, self.folder)

    def train(self, signal: Learned, data: Dataset) -> Router:
        return train(signal, data, Lesson.of(data, self.splits, self.job))[0]


@contextmanager
def open_run(job: Job, environment: Environment | None, folder: Path) -> Iterator[Run]:
    """Without an environment, the tasks are the traffic in the store."""
    tasks = _tasks_of(environment, job) if environment is not None else []
    with open_store(job, folder) as (job, store):
        if environment is None:
            tasks = _tasks_of(environment := Traffic(store), job)
        if isinstance(environment, Recording):
            job = fitted_to(environment, job, tasks)
            require_unchanged(environment, tasks, store)
        splits = split_tasks(tasks, environment.single_turn, job, store)
        dagger = Dagger(job, environment, store)
        dagger.sampler.forget_stale_features()
        yield Run(job, environment, folder, store, dagger, splits)


def _tasks_of(environment: Environment, job: Job) -> list[Task]:
    tasks = list(environment.tasks()[: job.tasks.limit])
    if len({task.id for task in tasks}) < len(tasks):
        raise BadInput("Two of the environment's tasks have the same id. Give each its own.")
    return tasks
