"""Reads a reply as an action: drops its reasoning, finds its calls, binds them to schemas."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from escalate._actions.action import Action, Call, Malformed, underscored
from escalate._actions.json_calls import as_json, calls_in
from escalate._actions.python_calls import RawCall
from escalate._actions.scan import Scanner
from escalate._chat.messages import Message, Tool, as_message, function_of, parameters_of, text_of

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64

Schemas = dict[str, dict[str, Any]]

_REASONING_TAGS = "think|thinking|reasoning"
REASONING_START = re.compile(rf"\s*<({_REASONING_TAGS})>")
REASONING_END = re.compile(rf"</(?:{_REASONING_TAGS})>")


def parse_action(reply: object, tools: Sequence[Tool] | None = None) -> Action:
    """Read reply text or an OpenAI message as an action. A bad reply gives an invalid action.

    With `tools`, names take their schema's spelling and positional arguments get their names.
    """
    schemas, text = _by_name(tools or ()), ""
    try:
        body = as_message(reply)
        message = _first_choice(body) if "choices" in body else body
        text = text_of({"content": as_json(message.get("content"))})
        structured = as_json(message.get("tool_calls") or message.get("function_call") or [])
        if len(text) + len(str(structured)) > MAX_CHARACTERS:
            raise Malformed(f"the reply is over {MAX_CHARACTERS:,} characters")
        text = _without_reasoning(text).strip()
        calls = calls_in(structured)
        # A server leaves in the text the blocks that it could not parse.
        if not calls or "<tool_call>" in text:
            is_tool = (lambda name: bool(_schema_for(name, schemas))) if schemas else None
            written = Scanner(text, is_tool).calls()
            calls = calls or written
        return Action(tuple(_bind(call, schemas) for call in calls), text)
    except Malformed as error:
        return Action(text=text, error=str(error))
    except RecursionError:
        return Action(text=text, error="the reply is nested too deeply")


def _by_name(tools: Sequence[Tool]) -> Schemas:
    """Either spelling finds a tool, and its own comes first. What has no name is no tool."""
    functions = (function_of(tool) for tool in tools if isinstance(tool, Mapping))
    schemas = {name: f for f in functions if isinstance(name := f.get("name"), str)}
    return {underscored(name): schema for name, schema in schemas.items()} | schemas


def _first_choice(completion: dict[str, Any]) -> Message:
    match completion["choices"]:
        case [{"finish_reason": "length"}, *_]:
            raise Malformed("the reply was cut off")
        case [{"message": dict(message)}, *_]:
            return message
    raise Malformed("the completion holds no message")


def _without_reasoning(text: str) -> str:
    if not REASONING_START.match(text):
        # Some chat templates open the block themselves.
        end = REASONING_END.search(text)
        return text[end.end() :] if end and not _ends_inside_argument(text[: end.start()]) else text
    position = 0
    while start := REASONING_START.match(text, position):
        closing = f"</{start[1]}>"
        if (found := text.find(closing, start.end())) < 0:
            raise Malformed("the reply ends inside its reasoning")
        position = found + len(closing)
    return text[position:]


def _ends_inside_argument(text: str) -> bool:
    line = text.rpartition("\n")[2]
    return line.count('"') % 2 == 1 or sum(map(line.count, "([{")) > sum(map(line.count, ")]}"))


def _schema_for(name: str, schemas: Schemas) -> dict[str, Any]:
    return schemas.get(name) or schemas.get(underscored(name)) or {}


def _bind(call: RawCall, schemas: Schemas) -> Call:
    schema = _schema_for(call.name, schemas)
    properties, required = parameters_of(schema)
    if schema and len(call.positional) > len(properties):
        raise Malformed(f"too many positional arguments for {call.name}")
    names = map(str, properties if schema else range(len(call.positional)))
    arguments = dict(zip(names, call.positional, strict=False))
    if arguments.keys() & call.named.keys():
        raise Malformed(f"an argument of {call.name} is given twice")
    arguments |= call.named
    _check_depth(arguments, MAX_DEPTH)
    # Leaving out a required argument fails, whatever default the schema shows.
    defaults = {
        name: spec["default"]
        for name, spec in properties.items()
        if isinstance(spec, dict) and "default" in spec and name not in required
    }
    name = schema.get("name", call.name)
    # A dot is only spelling, unless it tells two tools apart.
    has_twin = schemas.get(underscored(name), schema) is not schema
    return Call(name, arguments, name if has_twin else underscored(name), defaults)


def _check_depth(value: Any, left: int) -> None:
    if isinstance(value, dict | list):
        if left == 0:
            raise Malformed("the reply is nested too deeply")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, left - 1)
