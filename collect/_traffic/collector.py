"""Collect mode: labels some of a running agent's steps in the background."""

import atexit
import json
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Queue
from random import Random
from typing import Self, cast

import tomli_w

from escalate._base.errors import BadInput, EscalateError
from escalate._chat.history import neutral
from escalate._chat.messages import Prompt
from escalate._policy.decision import Decision
from escalate._tasks.environment import Task
from escalate.collect._job.file import read_job
from escalate.collect._job.job import Job, Side
from escalate.collect._sampling.dagger import collect_episode
from escalate.collect._sampling.sampler import Stopped
from escalate.collect._sampling.token_cap import CapReached
from escalate.collect._stages.run import Run, open_run
from escalate.collect._traffic.traffic import JOB_FILE, NAME, Traffic

BACKLOG = 1000
"""While this many steps wait for labels, no more are taken."""
REST_SECONDS = 30

_log = logging.getLogger("escalate")


class Collector:
    """Pass it as `collect=` to `EscalationPolicy.load`, `OpenAI` or `AsyncOpenAI`.

    Args:
        folder: Where the store goes. `escalate fit --out FOLDER` then makes a router.
        max_strong_tokens: A cap on what labels may cost, over the life of the folder.
        share: The share of steps to label, chosen at random.
        settings: Job settings, as for `--set`. A wrapped agent's must name both models.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        max_strong_tokens: int,
        share: float = 0.1,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if not 0 <= share <= 1:
            raise BadInput(f"The share of steps to label is from 0 to 1, such as 0.1, not {share}.")
        self._folder, self._share = Path(folder), share
        self._settings = {**(settings or {}), "collect.max_strong_tokens": max_strong_tokens}
        self._luck = Random()  # Not the agent's own generator, which it may have seeded.
        self._seen: Queue[tuple[Prompt, Side] | None] = Queue()
        self._stored: Queue[tuple[int, Task] | None] = Queue()
        self._closing = threading.Event()
        self._at_cap = False
        self._opened = ExitStack()
        self._run: Run | None = None
        self._threads: list[threading.Thread] = []

    def close(self, finish: bool = True) -> None:
        """Label the steps that are waiting, or without `finish`, leave them for the next start.

        Either way, replies in flight are stored first. It is called when the program ends.
        """
        if not (run := self._run) or self._closing.is_set():
            return
        self._closing.set()
        atexit.unregister(self.close)
        recorder, *labellers = self._threads
        self._seen.put(None)
        recorder.join()
        for _ in labellers:
            self._stored.put(None)
        try:
            for thread in labellers if finish else ():
                thread.join()
        finally:
            run.sampler.stop.set()
            for thread in labellers:
                thread.join()
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(finish=kind is not KeyboardInterrupt)

    @property
    def strong_tokens(self) -> int:
        """What labels have cost, over the life of the folder."""
        return self._run.sampler.cap.spent if self._run else 0

    @property
    def waiting(self) -> int:
        """Steps that have been taken, and are not labelled yet."""
        return (
            0
            if self._closing.is_set()
            else sum(queue.unfinished_tasks for queue in (self._seen, self._stored))
        )

    def _attach(
        self, acting: str | None, known: Mapping[str, object], advised: Mapping[str, object]
    ) -> None:
        if self._run:
            raise BadInput("This Collector has been used. Make one for each policy or client.")
        job = self._job(known, advised)
        with ExitStack() as stack:
            run = stack.enter_context(open_run(job, None, self._folder, live=True))
            run.sampler.check()
            table = job.model_dump(mode="json", exclude_unset=True)
            run.write(JOB_FILE, tomli_w.dumps(table).encode())
            self._opened = stack.pop_all()
        traffic = cast(Traffic, run.environment)
        for unlabelled in _unlabelled(run):
            self._stored.put(unlabelled)
        work = [partial(self._record, traffic, traffic.phase_of(acting))]
        work += [partial(self._label, run)] * job.collect.concurrency
        # Daemons, since Python would otherwise wait for them before it calls `close`.
        self._threads = [threading.Thread(target=target, daemon=True) for target in work]
        for thread in self._threads:
            thread.start()
        self._run = run
        atexit.register(self.close)

    def _observe(self, prompt: Prompt, decision: Decision) -> None:
        is_open = not (self._at_cap or self._closing.is_set())
        if is_open and self._luck.random() < self._share and self.waiting < BACKLOG:
            self._seen.put((prompt, decision.answered_by))

    def _job(self, known: Mapping[str, object], advised: Mapping[str, object]) -> Job:
        file, given = self._folder / JOB_FILE, dict(_dotted({**known, **self._settings}))
        if not file.exists():
            has_source = any(
                key.startswith("features.") and key != "features.layer" for key in given
            )
            usable = {k: v for k, v in advised.items() if not (has_source and "features" in k)}
            given = dict(_dotted(usable)) | given
        if not (file.exists() or {"weak.model", "strong.model"} <= given.keys()):
            raise BadInput(
                "Collect mode samples both models itself. Name them in the Collector's settings, "
                'such as {"weak.model": "Qwen/Qwen3-8B", "weak.url": ..., "strong.model": ...}.'
            )
        job = read_job(str(file) if file.exists() else NAME, [f"{k}={v}" for k, v in given.items()])
        if job.environment != NAME:
            raise BadInput(f"{file} is another job's. Collect into a folder of its own.")
        return job

    def _record(self, traffic: Traffic, phase: int) -> None:
        while seen := self._seen.get():
            prompt, side = seen
            try:
                prompt = replace(prompt, messages=neutral(prompt.messages))
                if task := traffic.add(prompt, phase, side):
                    self._stored.put((phase, task))
            except Exception as error:
                _log.warning("A step could not be stored for labelling: %s", error)
            self._seen.task_done()

    def _label(self, run: Run) -> None:
        while item := self._stored.get():
            try:
                if not self._at_cap and (failure := collect_episode(run, *item).failure):
                    _log.warning("A step could not be labelled: %s", failure)
            except Stopped:
                pass
            except CapReached:
                if not self._at_cap:
                    spent = run.sampler.cap.spent
                    _log.warning("Collect mode has stopped at its cap, after %d tokens.", spent)
                self._at_cap = True
            except EscalateError as error:
                _log.warning("Collect mode is held up: %s", error)
                if self._closing.wait(REST_SECONDS):
                    run.sampler.stop.set()
                else:
                    self._stored.put(item)
            self._stored.task_done()


def _unlabelled(run: Run) -> Iterator[tuple[int, Task]]:
    for phase in run.phases:
        ended = run.store.episodes(phase)
        for task, key in run.store.visits(phase):
            if ended.get(task, "") is not None or not run.labeller.is_labelled(key):
                yield phase, Task(task)


def _dotted(settings: Mapping[str, object], table: str = "") -> Iterator[tuple[str, str]]:
    """Keys and values as `--set` takes them."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{table}{key}.")
        elif isinstance(value, str | None):
            yield f"{table}{key}", value or ""
        else:
            yield f"{table}{key}", json.dumps(value, ensure_ascii=False, default=str)
