"""Collect mode: labels some of a running agent's steps in the background."""

import atexit
import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Queue
from random import Random
from typing import Self

from escalate._base.console import log
from escalate._base.errors import BadInput, EscalateError
from escalate._chat.apis import ClientRequest
from escalate._chat.history import neutral
from escalate._chat.messages import SIDES, Body, Prompt, Side
from escalate._chat.options import worth_storing
from escalate._models import ModelSettings
from escalate._policy import JOB_FILE, Decision
from escalate._tasks import Task
from escalate.collect._job import TRAFFIC, Job, dotted, job_bytes, read_job
from escalate.collect._sampling import CapReached, Dagger, Stopped
from escalate.collect._store import open_store, write_whole
from escalate.collect._traffic.traffic import Traffic

BACKLOG = 1000
"""While this many steps wait for labels, no more are taken."""
REST_SECONDS = 30


class Collector:
    """Pass it as `collect=` to `EscalationPolicy.load`, `OpenAI` or `AsyncOpenAI`.

    Args:
        folder: Where the store goes. `escalate fit --out FOLDER` then makes a router.
        max_strong_tokens: A cap on what labels may cost, over the life of the folder.
        share: The share of steps to label, chosen at random.
        settings: Job settings, by dotted key or in tables. A wrapped agent's must name both models.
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
        self._settings = dotted(settings or {}) | {"collect.max_strong_tokens": max_strong_tokens}
        self._luck = Random()  # Not the agent's own generator, which it may have seeded.
        self._seen: Queue[tuple[Prompt, Side] | None] = Queue()
        self._stored: Queue[tuple[int, Task] | None] = Queue()
        self._closing = threading.Event()
        self._at_cap = False
        self._opened = ExitStack()
        self._dagger: Dagger | None = None
        self._threads: list[threading.Thread] = []

    def close(self, finish: bool = True) -> None:
        """Label the steps that are waiting, or without `finish`, leave them for the next start.

        Either way, replies in flight are stored first. It is called when the program ends.
        """
        if not (dagger := self._dagger) or self._closing.is_set():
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
            dagger.sampler.stop.set()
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
        return self._dagger.sampler.cap.spent if self._dagger else 0

    @property
    def waiting(self) -> int:
        """Steps that have been taken, and are not labelled yet."""
        return (
            0
            if self._closing.is_set()
            else sum(queue.unfinished_tasks for queue in (self._seen, self._stored))
        )

    def _attach(self, acting: str | None, known: Body, advised: Body) -> dict[Side, ModelSettings]:
        if self._dagger:
            raise BadInput("This Collector has been used. Make one for each policy or client.")
        job = self._job(known, advised)
        with ExitStack() as stack:
            job, store = stack.enter_context(open_store(job, self._folder, live=True))
            dagger = Dagger(job, traffic := Traffic(store), store)
            dagger.sampler.forget_stale_features()
            dagger.sampler.check()
            write_whole(self._folder / JOB_FILE, job_bytes(job))
            self._opened = stack.pop_all()
        for unlabelled in traffic.unlabelled(dagger.labeller.is_labelled):
            self._stored.put(unlabelled)
        work = [partial(self._record, job, traffic, traffic.phase_of(acting))]
        work += [partial(self._label, dagger)] * job.collect.concurrency
        # Daemons, since Python would otherwise wait for them before it calls `close`.
        self._threads = [threading.Thread(target=target, daemon=True) for target in work]
        for thread in self._threads:
            thread.start()
        self._dagger = dagger
        atexit.register(self.close)
        return {side: job.side(side) for side in SIDES}

    def _observe(self, prompt: Prompt, decision: Decision) -> None:
        is_open = not (self._at_cap or self._closing.is_set())
        if is_open and self._luck.random() < self._share and self.waiting < BACKLOG:
            self._seen.put((prompt, decision.answered_by))

    def _job(self, known: Body, advised: Body) -> Job:
        file, given = self._folder / JOB_FILE, known | self._settings
        if file.exists():
            if (job := read_job(str(file), given)).environment != TRAFFIC:
                raise BadInput(f"{file} is another job's. Collect into a new folder, with --out.")
            return job
        if not {"weak.model", "strong.model"} <= given.keys():
            raise BadInput(
                "Collect mode samples both models itself. Name them in the Collector's settings, "
                'such as {"weak.model": "Qwen/Qwen3-8B", "weak.url": ..., "strong.model": ...}.'
            )
        has_source = given.keys() & {"features.model", "features.url", "features.plugin"}
        usable = {k: v for k, v in advised.items() if not (has_source and "features" in k)}
        return read_job(TRAFFIC, dotted(usable) | given)

    def _record(self, job: Job, traffic: Traffic, phase: int) -> None:
        while seen := self._seen.get():
            prompt, side = seen
            try:
                if task := traffic.add(_worth_storing(prompt, job), phase, side):
                    self._stored.put((phase, task))
            except Exception as error:
                log.warning("A step could not be stored for labelling: %s", error)
            self._seen.task_done()

    def _label(self, dagger: Dagger) -> None:
        while item := self._stored.get():
            try:
                if not self._at_cap and (failure := dagger.episode(*item).failure):
                    log.warning("A step could not be labelled: %s", failure)
            except Stopped:
                pass
            except CapReached:
                if not self._at_cap:
                    spent = dagger.sampler.cap.spent
                    log.warning("Collect mode has stopped at its cap, after %d tokens.", spent)
                self._at_cap = True
            except EscalateError as error:
                log.warning("Collect mode is held up: %s", error)
                if self._closing.wait(REST_SECONDS):
                    dagger.sampler.stop.set()
                else:
                    self._stored.put(item)
            self._stored.task_done()


def _worth_storing(prompt: Prompt, job: Job) -> Prompt:
    """The agent's own request is kept only where a label would differ without it."""
    original = prompt.original
    if original and not (original.is_plain and job.weak.api == job.strong.api == "chat"):
        original = ClientRequest(
            original.api.name, worth_storing(original.body) or {}, original.betas
        )
    else:
        original = None
    return neutral(replace(prompt, options=worth_storing(prompt.options), original=original))
