"""Turns a state's stored replies into d and g. No correct answer comes near."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from escalate._actions import Action
from escalate._base.arrays import Floats
from escalate._base.console import console
from escalate._base.errors import BadInput, Unavailable, suggestion
from escalate._base.imports import import_named, names_code
from escalate._chat.completion import Reply
from escalate._chat.messages import SIDES, Side
from escalate._router import Equivalence, cluster_sizes, differ, empirical_targets
from escalate._tasks import Environment, Episode, Task
from escalate.collect._job import Job
from escalate.collect._sampling.judge import Judge
from escalate.collect._sampling.sampler import Sampler
from escalate.collect._store import State, Store


class Labels(NamedTuple):
    d: Floats
    g: float
    uncompared: float
    """The share of weak and strong pairs that count as the same only because both are prose."""


class Labeller:
    def __init__(self, job: Job, environment: Environment, store: Store, sampler: Sampler) -> None:
        self._job = job
        self._environment = environment
        self._store = store
        self.judge = Judge(job.model("judge"), sampler) if "judge" in job.roles else None
        self._equivalent: Equivalence | None = None
        self.equivalence: str = job.equivalence or environment.equivalences[0]
        if names_code(self.equivalence):
            self._equivalent = import_named(self.equivalence)
        elif self.equivalence not in ("parsed", "effect", "judge"):
            known = ("parsed", "effect", "judge", "module:name")
            raise BadInput(
                f"Unknown equivalence {self.equivalence!r}. {suggestion(self.equivalence, known)}"
            )
        elif self.equivalence == "effect" and "effect" not in environment.equivalences:
            console.print("This environment cannot be copied, so parsed actions are compared.")
            self.equivalence = "parsed"

    def is_labelled(self, key: str) -> bool:
        """Whether the store holds all that this state's targets need."""
        counts = {side: self._job.side(side).samples for side in SIDES}
        return self._store.has(
            "effects" if self.equivalence == "effect" else "replies", key, counts
        )

    def states_of(self, tasks: Sequence[Task], phases: Sequence[int]) -> dict[str, Task]:
        """The states that these phases visited and labelled, with their tasks, in a fixed order."""
        visited = {
            move.state: task
            for task in sorted(tasks, key=lambda task: task.id)
            for phase in phases
            for move in self._store.steps(phase, task.id)
        }
        return {key: task for key, task in visited.items() if self.is_labelled(key)}

    def state(self, key: str) -> State:
        return self._store.state(key)

    def try_effects(self, state: State, episode: Episode) -> None:
        """Store each sample's effect now, while the episode is at this state."""
        if self.equivalence == "effect" and not self.is_labelled(state.key):
            for side in SIDES:
                effects = _effects(episode, self.replies(state.key, side))
                self._store.put_effects(state.key, side, dict(enumerate(effects)))

    def replies(self, key: str, side: Side) -> list[Reply]:
        stored = self._store.replies(key, side)
        return [stored[sample] for sample in self.samples(side)]

    def labels(self, key: str) -> Labels:
        weak, strong = self._actions(key)
        shares = [np.mean(list(map(_is_prose, side))) for side in (weak, strong)]
        with self._comparing():
            d, g = empirical_targets(weak, strong, self._equivalent)
        return Labels(d, g, 0.0 if self._equivalent else float(shares[0] * shares[1]))

    def weak_cluster_sizes(self, key: str) -> list[int]:
        return self._cluster_sizes(self._actions(key)[0])

    def cluster_sizes_now(self, state: State, episode: Episode, replies: list[Reply]) -> list[int]:
        """The same for any replies, while the episode is at their state."""
        if self.equivalence == "effect":
            return self._cluster_sizes(_effects(episode, replies))
        return self._cluster_sizes(self._parsed(state, replies))

    def _cluster_sizes(self, actions: Sequence[object]) -> list[int]:
        with self._comparing():
            return cluster_sizes(actions, lambda a, b: differ(a, b, self._equivalent))

    @contextmanager
    def _comparing(self) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:
            raise BadInput(
                f"The equivalence {self.equivalence} raised {type(error).__name__}: {error}. "
                "Put it right and run this again: the replies are stored."
            ) from error

    def _actions(self, key: str) -> list[list[object]]:
        """The weak samples', and the strong ones'."""
        if self.equivalence == "effect":
            effects = {side: self._store.effects(key, side) for side in SIDES}
            return [[effects[side][n] for n in self.samples(side)] for side in SIDES]
        weak, strong = (self.replies(key, side) for side in SIDES)
        both = self._parsed(self.state(key), weak + strong)
        return [both[: len(weak)], both[len(weak) :]]

    def _parsed(self, state: State, replies: list[Reply]) -> list[object]:
        # Samples are often the same, and reading one can be slow.
        messages = {repr(reply.message): reply.message for reply in replies if not reply.cut_off}
        actions = {name: self._environment.action(state.prompt, m) for name, m in messages.items()}
        prose = {
            name: a.text for name, a in actions.items() if isinstance(a, Action) and a._is_prose
        }
        if self.judge and (groups := self.judge.groups(state, prose.values())):
            actions |= {name: ("prose", groups[text]) for name, text in prose.items()}
        return [None if reply.cut_off else actions[repr(reply.message)] for reply in replies]

    def samples(self, side: Side) -> range:
        return range(self._job.side(side).samples)


def _is_prose(action: object) -> bool:
    return isinstance(action, Action) and action._is_prose


def _effects(episode: Episode, replies: list[Reply]) -> list[str | None]:
    return [None if reply.cut_off else episode.effect(reply.message) for reply in replies]
