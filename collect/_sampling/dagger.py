"""Collection in DAgger phases: every state that is visited gets K weak and K strong samples."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from escalate._base.errors import BadInput
from escalate._base.imports import import_named
from escalate._router.scorer import Scorer
from escalate._tasks.environment import Recording, Task
from escalate.collect._eval.step_scores import by_router
from escalate.collect._fit.dataset import dataset_of, labelled_states
from escalate.collect._fit.training import Lesson, train
from escalate.collect._job.job import SIDES
from escalate.collect._sampling.episodes import Played, Turn, play, play_all, state_of
from escalate.collect._sampling.workers import console
from escalate.collect._stages.run import Run
from escalate.collect._store.splits import shuffled
from escalate.collect._store.state import Step

Schedule = Callable[[float, int], float]
Player = Callable[[int, Task, Scorer | None], Played]
"""`collect_episode`, in this process or in another."""


def paper_schedule(score: float, phase: int) -> float:
    """The chance that the strong model acts, given S_CD."""
    return (1 + score) / 2


def collect(run: Run, player: Player | None = None) -> None:
    """Play every episode that is not yet done. Those that failed before are tried again."""
    _schedule_of(run)  # A wrong name is refused before anything is bought.
    # Shuffled, so that a run that is cut short holds a fair sample.
    by_id = {task.id: task for task in run.labelled_tasks}
    tasks = [by_id[name] for name in shuffled(by_id, run.job.seed)]
    for phase in run.phases:
        ended = run.store.episodes(phase)
        todo = [t for t in tasks if ended.get(t.id, "") is not None or not _is_done(run, phase, t)]
        if todo:
            _play_phase(run, player or partial(collect_episode, run), phase, todo)
    if not isinstance(run.environment, Recording):
        _warn_of_sameness(run)


def _play_phase(run: Run, player: Player, phase: int, tasks: list[Task]) -> None:
    scorer = _scorer_before(run, phase) if phase > 1 else None
    title = f"Collecting, phase {phase}" if len(run.phases) > 1 else "Collecting"
    failed_before = {task for task, error in run.store.episodes(phase).items() if error}
    played = play_all(run, title, tasks, lambda task: [player(phase, task, scorer)], failed_before)
    _report_failures(run, played)


def _schedule_of(run: Run) -> Schedule:
    name = run.job.collect.schedule
    return import_named(name) if name else paper_schedule


def _is_done(run: Run, phase: int, task: Task) -> bool:
    keys = [step.state for step in run.store.steps(phase, task.id)]
    if run.environment.single_turn:
        # The user may have edited the task since.
        with closing(run.environment.start(task)) as episode:
            if (state := state_of(task, episode)) and keys != [state.key]:
                return False
    return all(map(run.labeller.is_labelled, keys))


def _scorer_before(run: Run, phase: int) -> Scorer:
    data = dataset_of(run, labelled_states(run, run.splits.known, range(1, phase)))
    return train("corrected", data, Lesson.of(run, data))[0]


def collect_episode(run: Run, phase: int, task: Task, scorer: Scorer | None = None) -> Played:
    """Label every state of one episode. Without a `scorer`, the weak model acts."""
    recorded = run.store.steps(phase, task.id)

    def choose(turn: Turn) -> Step:
        _label(run, turn)
        # A resumed episode retraces its steps, even if the probes have changed since.
        if turn.position < len(recorded) and recorded[turn.position].state == turn.state.key:
            return recorded[turn.position]
        del recorded[turn.position :]
        chance = _schedule_of(run)(by_router(run, scorer)(turn), phase) if scorer else 0
        step = turn.step(escalated=turn.luck < chance)
        run.store.put_step(phase, task.id, turn.position, step)
        return step

    played = play(run, task, phase - 1, choose)
    run.store.put_episode(phase, task.id, played.failure)
    # A phase holds all of its episodes until it ends, and the store has these.
    return replace(played, steps=[], replies=[])


def _label(run: Run, turn: Turn) -> None:
    # The strong side comes last, so that nothing is paid for a state that the weak side fails.
    weak_samples = range(run.job.weak.samples)
    run.sampler.replies(turn.state, "weak", weak_samples)
    if not run.sampler.has_features(turn.state.key):
        run.sampler.features(turn.state.key, weak_samples)
    run.sampler.replies(turn.state, "strong", range(run.job.strong.samples))
    run.labeller.try_effects(turn.state, turn.episode)


def _report_failures(run: Run, played: list[Played]) -> None:
    if not (failed := [episode for episode in played if episode.failure]):
        return
    reason = Counter(episode.failure for episode in failed).most_common(1)[0][0]
    example = next(episode.task.id for episode in failed if episode.failure == reason)
    summary = f"{len(failed)} of {len(played)} tasks failed. Task {example}: {reason}"
    if not any(run.store.steps(1, task.id) for task in run.labelled_tasks):
        raise BadInput(summary)
    console.print(f"{summary}\nThey are listed in the report, and tried again on the next run.")


def _warn_of_sameness(run: Run) -> None:
    states = labelled_states(run, run.labelled_tasks, run.phases)
    for side in SIDES:
        settings = run.job.side(side)
        varied = (
            len({_wording(reply.message) for reply in run.labeller.replies(key, side)}) > 1
            for key in states
        )
        if settings.samples > 1 and not settings.is_function and not any(varied):
            console.print(
                f"Warning: the {side} model's samples are identical at every state. "
                f"Check {side}.temperature and the server's sampling defaults."
            )


def _wording(message: dict[str, object]) -> str:
    """A message without its call ids, which differ even between identical samples."""
    calls = message.get("tool_calls")
    functions = [call.get("function") for call in calls] if isinstance(calls, list) else None
    return json.dumps([message.get("content"), functions])
