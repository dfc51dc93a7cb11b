"""The user's own tasks: a JSON Lines file of messages and tools, with no answers."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from escalate._environment import Environment, Episode, Task
from escalate._errors import BadInput
from escalate._messages import Message, Prompt, Tool, digest, function_of
from escalate._single_turn import SingleTurn
from escalate.envs._rows import read_json_lines

_KEYS = ("id", "messages", "tools", "scenario")
_ROLES = ("system", "developer", "user", "assistant", "tool")


class JsonlTasks(Environment):
    single_turn = True

    def __init__(self, path: Path) -> None:
        self._tasks: list[Task] = []
        self._prompts: dict[str, Prompt] = {}
        self._repeats: Counter[str] = Counter()
        read_json_lines(path, self._add)

    def tasks(self) -> list[Task]:
        return self._tasks

    def start(self, task: Task) -> Episode:
        return SingleTurn(self._prompts[task.id])

    def _add(self, row: dict[str, Any]) -> None:
        refuse_near_misses(row, _KEYS)
        prompt = Prompt(_messages(row.get("messages")), _tools(row.get("tools")))
        # Named by content, so that sorting the file or adding to it keeps the stored replies.
        content = digest(prompt.messages, prompt.tools)[:12]
        self._repeats[content] += 1
        name = label_in(row, "id") or f"{content}-{self._repeats[content]}"
        if name in self._prompts:
            raise BadInput(f"the id {name!r} is used twice. Give each task its own, or none")
        self._prompts[name] = prompt
        self._tasks.append(Task(name, label_in(row, "scenario") or content))


def refuse_near_misses(row: dict[str, Any], keys: Sequence[str]) -> None:
    """Other keys are the user's own business, but a misspelt `tools` would go unnoticed."""
    absent = [key for key in keys if key not in row]
    for key in sorted(row.keys() - set(keys)):
        spelling = "tools" if key == "functions" else key
        if meant := get_close_matches(spelling, absent, n=1, cutoff=0.8):
            raise BadInput(f"unknown key {key!r}. Did you mean {meant[0]!r}?")


def label_in(row: dict[str, Any], key: str) -> str:
    if not isinstance(value := row.get(key), str | int | None):
        raise BadInput(f"`{key}` should be text or a whole number")
    return "" if value is None else str(value).strip()


def _messages(value: object) -> list[Message]:
    if not (value and isinstance(value, list)):
        raise BadInput('`messages` should be a list, such as [{"role": "user", "content": "Hi"}]')
    messages = []
    for number, message in enumerate(value, 1):
        if isinstance(message, dict):
            message = {key.strip().lower(): item for key, item in message.items()}
        role = str(message.get("role")).strip().lower() if isinstance(message, dict) else None
        if role not in _ROLES:
            raise BadInput(f"message {number} needs a `role`, one of {', '.join(_ROLES)}")
        if not (isinstance(message.get("content"), str | list) or message.get("tool_calls")):
            raise BadInput(f"message {number} needs text in `content`")
        messages.append(message | {"role": role})
    if messages[-1]["role"] == "assistant":
        raise BadInput("the last message is the assistant's. End the task before the reply")
    return messages


def _tools(value: object) -> list[Tool] | None:
    if not isinstance(value, list | None):
        raise BadInput("`tools` should be a list of OpenAI tool schemas")
    tools = []
    for number, tool in enumerate(value or (), 1):
        function = function_of(tool) if isinstance(tool, dict) else {}
        schema = function.get("parameters") or {}
        is_schema = isinstance(schema, dict) and isinstance(schema.get("properties", {}), dict)
        if not (is_schema and isinstance(function.get("name"), str)):
            raise BadInput(f"tool {number} needs a `name`, and `parameters` as a JSON schema")
        if not isinstance(schema.get("required"), list | None):
            raise BadInput(f"in tool {number}, `required` should be a list of names")
        fields = {key: item for key, item in function.items() if key != "type"}
        tools.append({"type": "function", "function": fields})
    return tools or None
