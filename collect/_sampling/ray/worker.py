"""Plays episodes in a process of its own, by the same loop as a local run."""

import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import cast

import ray

from escalate._base.errors import GaveUp, RequestFailed
from escalate._router.scorer import Scorer
from escalate._tasks.environment import Loader, Recording, Task
from escalate.collect._job.job import Job
from escalate.collect._sampling.dagger import collect_episode
from escalate.collect._sampling.episodes import Played
from escalate.collect._sampling.labels import Labeller
from escalate.collect._sampling.ray.keeper import RemoteCap, RemoteStore
from escalate.collect._sampling.sampler import Sampler
from escalate.collect._stages.run import Run
from escalate.collect._store.store import Store


class Worker:
    def __init__(
        self, number: int, keeper_name: str, job: Job, load: Loader, paths: list[str]
    ) -> None:
        sys.path += [path for path in paths if path not in sys.path]
        self._job, self._load = job, load
        keeper = ray.get_actor(keeper_name)
        self._store, self._cap = cast(Store, RemoteStore(keeper)), RemoteCap(keeper, number)
        self._opened: Run | None = None
        self._opening = threading.Lock()

    def play(self, phase: int, task: Task, scorer: Scorer | None) -> Played:
        played = collect_episode(self._run(), phase, task, scorer)
        if played.failure is None:
            return played
        # An environment's own errors may not survive pickling.
        kind = GaveUp if isinstance(played.error, GaveUp) else RequestFailed
        return replace(played, error=kind(played.failure))

    def stop(self) -> None:
        self._run().sampler.stop.set()

    def _run(self) -> Run:
        """Opened by a call and not by `__init__`, whose errors Ray would bury."""
        with self._opening:
            if not self._opened:
                job, store = self._job, self._store
                environment = self._load(job.environment, **job.environment_options)
                recording = environment if isinstance(environment, Recording) else None
                sampler = Sampler(job, store, recording, self._cap)
                labeller = Labeller(job, environment, store)
                self._opened = Run(job, environment, Path(), store, sampler, labeller)
            return self._opened
