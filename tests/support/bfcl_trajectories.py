"""BFCL Multi-Turn trajectories as flat lists of replies."""

import json

from escalate._chat.messages import as_message
from escalate._tasks.environment import Task
from escalate.envs._bfcl.multi_turn import CATEGORIES
from escalate.envs._bfcl.wheel import read_rows


def references():
    """The reference calls of each turn, by task id."""
    rows = (row for name in CATEGORIES for row in read_rows(f"possible_answer/BFCL_v4_{name}.json"))
    return {row["id"]: row["ground_truth"] for row in rows}


def reference_replies(turns):
    """One reply with all of a turn's calls, then one that ends the turn."""
    steps = ([f"[{', '.join(calls)}]", "Done."] if calls else ["I cannot."] for calls in turns)
    return [as_message(text) for texts in steps for text in texts]


def calling(name, /, **arguments):
    return with_tool_calls([{name: json.dumps(arguments)}])


def with_tool_calls(step):
    """A step in BFCL's result format, as an OpenAI message."""
    calls = [
        {"id": "vendor:1", "type": "function", "function": {"name": name, "arguments": arguments}}
        for call in step
        for name, arguments in call.items()
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def as_tagged_text(step):
    """A step in BFCL's result format, as `<tool_call>` text."""
    blocks = (
        f'<tool_call>{{"name": {json.dumps(name)}, "arguments": {arguments}}}</tool_call>'
        for call in step
        for name, arguments in call.items()
    )
    return as_message("\n".join(blocks))


def recorded_steps(row):
    """Where inference failed, the result is an error message and there are no steps."""
    turns = row["result"] if isinstance(row["result"], list) else []
    return [step for turn in turns for step in turn]


def play(environment, task_id, replies):
    """The episode after these replies, and its observations."""
    episode = environment.start(Task(task_id))
    return episode, [episode.step(as_message(reply)) for reply in replies]
