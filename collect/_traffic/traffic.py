"""A running agent's steps, as an environment. Each is a task of one step, with no answer."""

from collections.abc import Callable, Iterator

from escalate._base.errors import BadInput
from escalate._chat.messages import Prompt, Side
from escalate._tasks import Environment, Episode, SingleTurn, Task
from escalate.collect._store import MIN_SCENARIOS, Move, State, Store, task_named_for
from escalate.collect._traffic.conversations import conversations_of

_ACTING = "acting routers"


class Traffic(Environment):
    single_turn = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys = {task: key for task, [key] in store.state_keys().items()}

    @property
    def phases(self) -> range:
        """One for each router that has acted, and one for none."""
        return range(1, 1 + len(self._store.note(_ACTING) or ()))

    def phase_of(self, router: str | None) -> int:
        acting = self._store.note(_ACTING) or []
        if router not in acting:
            self._store.put_note(_ACTING, acting := [*acting, router])
        return int(acting.index(router)) + 1

    def add(self, prompt: Prompt, phase: int, answered_by: Side) -> Task | None:
        """Store a step, unless the same one is there."""
        state = State(task_named_for(prompt), prompt)
        if state.task in self._keys:
            return None
        self._store.put_step(phase, state.task, 0, Move(state.key, answered_by, 0), state)
        self._keys[state.task] = state.key
        return Task(state.task)

    def unlabelled(self, is_labelled: Callable[[str], bool]) -> Iterator[tuple[int, Task]]:
        """The steps that an earlier process left, each with its phase."""
        for phase in self.phases:
            ended = self._store.episodes(phase)
            for task, key in self._store.visits(phase):
                if ended.get(task, "") is not None or not is_labelled(key):
                    yield phase, Task(task)

    def tasks(self) -> list[Task]:
        """The steps that are labelled by now. Those of one conversation share a scenario."""
        ended = [item for phase in self.phases for item in self._store.episodes(phase).items()]
        labelled = list(dict.fromkeys(task for task, error in sorted(ended) if not error))
        names = conversations_of(self._prompt(task).messages for task in labelled)
        tasks = [Task(task, name) for task, name in zip(labelled, names, strict=True)]
        if (count := len({task.scenario for task in tasks})) < MIN_SCENARIOS:
            raise BadInput(
                f"Collect mode has labelled steps of {count} conversations, and fitting needs "
                f"{MIN_SCENARIOS} at the very least. Let it run for longer, or raise its share."
            )
        return tasks

    def start(self, task: Task) -> Episode:
        return SingleTurn(self._prompt(task.id))

    def _prompt(self, task: str) -> Prompt:
        return self._store.state(self._keys[task]).prompt
