"""Takes replies from a recording, where other runs would buy them."""

import math
from collections.abc import Sequence
from itertools import product

from escalate._base.errors import BadInput
from escalate._chat.completion import CHARACTERS_PER_TOKEN, Completion, Reply
from escalate._chat.messages import SIDES, Message, Side, text_of
from escalate._tasks import Recording, Task
from escalate.collect._job import Job
from escalate.collect._store import State, Store


def replay(recording: Recording, state: State, side: Side, first: int, n: int) -> Completion:
    messages = recording.recorded(state.task, side)[first : first + n]
    return Completion(list(map(Reply, messages)), _tokens(state.prompt.messages), _tokens(messages))


def _tokens(messages: Sequence[Message]) -> int:
    return sum(math.ceil(len(text_of(message)) / CHARACTERS_PER_TOKEN) for message in messages)


def fitted_to(recording: Recording, job: Job, tasks: Sequence[Task]) -> Job:
    """The job with as many samples as every task has, unless it asks for fewer."""
    sides: dict[str, object] = {}
    for side in SIDES:
        settings = job.side(side)
        fewest, task = min((len(recording.recorded(task.id, side)), task.id) for task in tasks)
        if "samples" not in settings.model_fields_set:
            sides[side] = settings.model_copy(update={"samples": fewest})
        elif settings.samples > fewest:
            raise BadInput(
                f"{side}.samples is {settings.samples}, but task {task} has {fewest} {side} "
                "replies. Lower it, or leave it out."
            )
    return job.model_copy(update=sides)


def require_unchanged(recording: Recording, tasks: Sequence[Task], store: Store) -> None:
    """Another pair's replies to the same prompts would otherwise get the stored pair's report."""
    keys = store.state_keys()
    for task in tasks:
        for key, side in product(keys.get(task.id, ()), SIDES):
            given = dict(enumerate(recording.recorded(task.id, side)))
            stored = store.replies(key, side)
            if any(given.get(n, reply.message) != reply.message for n, reply in stored.items()):
                raise BadInput(
                    f"The {side} replies to task {task.id} are not those stored in this run. "
                    "Use a new --out folder for another recording."
                )
