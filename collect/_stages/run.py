"""A job at work in its folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from escalate._base.errors import BadInput
from escalate._tasks.environment import Environment, Recording, Task
from escalate.collect._job.job import SIDES, Job
from escalate.collect._sampling.labels import Labeller
from escalate.collect._sampling.recording import fitted_to, require_unchanged
from escalate.collect._sampling.sampler import Sampler
from escalate.collect._sampling.workers import in_parallel
from escalate.collect._store.splits import NO_TASKS, Splits, split_tasks
from escalate.collect._store.store import Store
from escalate.collect._traffic.traffic import Traffic

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Run:
    job: Job
    environment: Environment
    folder: Path
    store: Store
    sampler: Sampler
    labeller: Labeller
    splits: Splits = NO_TASKS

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

    def map(
        self, title: str, work: Callable[[T], R], items: Sequence[T], threads: int | None = None
    ) -> list[R]:
        threads = threads or self.job.collect.concurrency
        return in_parallel(title, work, items, threads, self.sampler)

    def write(self, name: str, content: bytes) -> None:
        """Replace a file in one move, so that no reader ever sees half of it."""
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        partial = file.with_name(f".{file.name}.partial")
        partial.write_bytes(content)
        partial.replace(file)


@contextmanager
def open_run(
    job: Job, environment: Environment | None, folder: Path, live: bool = False
) -> Iterator[Run]:
    """Take the folder for this process. The lock ends with the process, however it dies.

    Without an environment, the tasks are the traffic in the store. One `live` run may add to
    that beside one command.
    """
    tasks = _tasks_of(environment, job) if environment is not None else []
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            lock = folder / (".collecting" if live else ".lock")
            stack.enter_context(FileLock(lock, timeout=0, thread_local=False))
        except Timeout:
            raise BadInput(
                f"Another Escalate process is using {folder}. Wait for it, or use another --out."
            ) from None
        store = stack.enter_context(closing(Store(folder)))
        _require_same_identity(job, store, folder)
        if environment is None:
            environment = Traffic(store)
            tasks = [] if live else _tasks_of(environment, job)
        recording = environment if isinstance(environment, Recording) else None
        if recording:
            job = fitted_to(recording, job, tasks)
            require_unchanged(recording, tasks, store)
        splits = NO_TASKS if live else split_tasks(tasks, environment.single_turn, job, store)
        labeller = Labeller(job, environment, store)
        sampler = Sampler(job, store, recording)
        sampler.forget_stale_features()
        yield Run(job, environment, folder, store, sampler, labeller, splits)


def _tasks_of(environment: Environment, job: Job) -> list[Task]:
    tasks = list(environment.tasks()[: job.tasks.limit])
    if len({task.id for task in tasks}) < len(tasks):
        raise BadInput("Two of the environment's tasks have the same id. Give each its own.")
    return tasks


def _require_same_identity(job: Job, store: Store, folder: Path) -> None:
    """A setting binds once a reply depends on it, so a first mistake can be put right."""
    before, now = store.note("identity") or {}, job.identity()
    unused = tuple(f"{side}." for side in SIDES if not store.usage(side)["requests"])
    changes = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not key.startswith(unused)
    ]
    if len(unused) == len(SIDES):
        store.forget_splits()
    elif changes:
        raise BadInput(
            f"The replies in {folder} were collected with other settings: {'; '.join(changes)}. "
            "Restore them, or use a new --out folder."
        )
    store.put_note("identity", now)
