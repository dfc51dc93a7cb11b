"""The one episode loop. Collection, calibration and evaluation differ in who picks each step."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from random import Random

from escalate._base.errors import BadInput, GaveUp, RequestFailed, Unavailable, described
from escalate._chat.messages import Message, Prompt, digest, plain
from escalate._models import replicas
from escalate._tasks.environment import Episode, Outcome, Task
from escalate.collect._stages.run import Run
from escalate.collect._store.state import GREEDY, State, Step

FAULTS_IN_A_ROW = 20


@dataclass(frozen=True)
class Turn:
    """An episode about to take a step."""

    state: State
    episode: Episode
    attempt: int
    position: int
    sample: int
    """The weak sample that would act. No other attempt, or visit to this state, uses it."""
    strong_sample: int
    """The greedy reply, or where the strong side has none, a sample as independent as the weak."""
    luck: float
    """Uniform from 0 to 1, and the same whenever this attempt gets this far."""

    def step(self, escalated: bool) -> Step:
        if escalated:
            return Step(self.state.key, "strong", self.strong_sample)
        return Step(self.state.key, "weak", self.sample)


Chooser = Callable[[Turn], Step]


@dataclass
class Played:
    task: Task
    attempt: int
    steps: list[Step] = field(default_factory=list)
    replies: list[Message] = field(default_factory=list)
    outcome: Outcome | None = None
    error: Exception | None = None

    @property
    def failure(self) -> str | None:
        """Why the episode did not reach its end."""
        return None if self.error is None else described(self.error)


def play(run: Run, task: Task, attempt: int, choose: Chooser, scored: bool = False) -> Played:
    """One episode. A fault of its own ends it; a fault of the whole run is raised."""
    played = Played(task, attempt)
    visits: Counter[str] = Counter()
    luck = Random(digest(run.job.seed, task.id, attempt))
    replicas.episode.set(task.id)
    try:
        with closing(run.environment.start(task)) as episode:
            while state := state_of(task, episode):
                if len(played.steps) == run.job.collect.max_steps:
                    raise RequestFailed("The episode did not end within collect.max_steps.")
                sample = _pair(attempt, visits[state.key])
                visits[state.key] += 1
                strong = GREEDY if run.job.strong.can_be_greedy else sample
                position = len(played.steps)
                turn = Turn(state, episode, attempt, position, sample, strong, luck.random())
                step = choose(turn)
                # Before its reply, so that a strong call that fails still counts as spent.
                played.steps.append(step)
                [reply] = run.sampler.replies(state, step.side, [step.sample])
                played.replies.append(reply.message)
                episode.step(plain(reply.message))
            played.outcome = episode.outcome() if scored else None
    except (BadInput, Unavailable):
        raise
    except Exception as error:
        played.error = error
    return played


def state_of(task: Task, episode: Episode) -> State | None:
    if (prompt := episode.prompt()) is None:
        return None
    return State(
        task.id, Prompt(plain(prompt.messages), plain(prompt.tools) or None, prompt.options)
    )


def play_all(
    run: Run,
    title: str,
    tasks: Sequence[Task],
    play_one: Callable[[Task], list[Played]],
    failed_before: Container[str] = (),
) -> list[Played]:
    """Play tasks side by side, until a model seems to be down for good."""
    faults = 0

    def work(task: Task) -> list[Played]:
        nonlocal faults
        episodes = play_one(task)
        # A task that fails every time says nothing of the model.
        faulty = isinstance(episodes[-1].error, GaveUp)
        faults = faults + (task.id not in failed_before) if faulty else 0
        if faults >= FAULTS_IN_A_ROW:
            raise Unavailable(
                f"{FAULTS_IN_A_ROW} tasks in a row failed. {episodes[-1].failure} "
                "Put that right, and the same command resumes."
            )
        return episodes

    return [played for episodes in run.map(title, work, tasks) for played in episodes]


def _pair(a: int, b: int) -> int:
    """A number of its own for each pair, small for small pairs, so labelled samples get reused."""
    return (a + b) * (a + b + 1) // 2 + a
