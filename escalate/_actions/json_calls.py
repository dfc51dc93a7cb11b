"""Reads calls written as JSON: objects that hold a tool's name and its arguments."""

import json
import math
import re
from collections.abc import Container
from typing import Any

from escalate._actions.action import Malformed
from escalate._actions.python_calls import STRING, RawCall, read_python_literal

ARGUMENT_KEYS = ("arguments", "parameters", "args")
# Data has these keys too, so they make a call only of an offered tool.
OTHER_NAME_KEYS = ("tool", "tool_name", "toolName", "function_name", "recipient_name", "action")
OTHER_ARGUMENT_KEYS = ("input", "params", "action_input", "tool_input", "tool_args", "kwargs")
_NAME_KEYS = ("name", "function", *OTHER_NAME_KEYS)
_ALL_ARGUMENT_KEYS = (*ARGUMENT_KEYS, *OTHER_ARGUMENT_KEYS)
_WRAPPERS = ("tool_call", "tool_use", "tool_uses", "function_call", "functionCall", "action")
_LOOSE_TOKEN = re.compile(
    r'(?P<quote><\|"\|>|<escape>)(?P<quoted>.*?)(?:(?P=quote)|\Z)'
    rf"|{STRING}|(?<![\w-])(?P<key>[\w-]++)(?=\s*+:)|(?P<open>[\[{{])|(?P<close>[\]}}])",
    re.DOTALL,
)
_SEPARATOR = re.compile(r"[\s;,]*")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Malformed("a number is too large, or not real")
    return number


_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)


def as_json(value: object) -> Any:
    """Part of a message as it would arrive from a server. Other objects become their text."""
    try:
        return _DECODER.decode(json.dumps(value, ensure_ascii=False, default=str))
    except (TypeError, ValueError) as error:
        raise Malformed("the message cannot be written as JSON") from error


def read_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise Malformed("not valid JSON") from error


def read_values(text: str) -> list[Any]:
    """The JSON values in `text`, which may stand apart by semicolons, commas or lines."""
    values, position = [], 0
    text = text.strip()
    try:
        while position < len(text):
            value, position = _DECODER.raw_decode(text, position)
            values.append(value)
            if separator := _SEPARATOR.match(text, position):
                position = separator.end()
    except ValueError:
        return [read_python_literal(text)]
    return values


def read_object(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The object at `start`, and its end. Keys may be bare, and strings in Gemma's quotes."""
    pieces, position, depth = [], start, 0
    for token in _LOOSE_TOKEN.finditer(text, start):
        string = token["key"] or token["quoted"]
        pieces.append(text[position : token.start()])
        pieces.append(token[0] if string is None else json.dumps(string, ensure_ascii=False))
        position = token.end()
        depth += bool(token["open"]) - bool(token["close"])
        if depth == 0:
            return _as_arguments("".join(pieces)), position
    raise Malformed("a call does not close its arguments")


def is_whole_call(value: dict[str, Any], parameters: Container[str]) -> bool:
    """Whether an object that stands where arguments should is a call with its own name."""
    foreign = {key for key in value if key not in parameters}
    return bool(value.keys() & _NAME_KEYS and foreign.intersection(ARGUMENT_KEYS))


def calls_in(value: Any) -> list[RawCall]:
    """The calls that one decoded value holds."""
    match value:
        case list():
            return [call for item in value for call in calls_in(item)]
        case {"tool_calls": list(calls)}:
            return calls_in(calls)
        case {"custom": {"name": str(name), "input": str(text)}} if name:
            return [RawCall(name, [], {"input": text})]
        case {"function": dict(function)}:
            return calls_in(function)
        case dict():
            return _calls_in_object(value)
    raise Malformed("an item is not a call")


def _calls_in_object(value: dict[str, Any]) -> list[RawCall]:
    # A lone key may be the name of a tool.
    for key in _NAME_KEYS if len(value) > 1 else ("name", "function"):
        if isinstance(name := value.get(key), str) and name:
            return [_call(name.removeprefix("functions.") if "_" in key else name, value)]
    for key in _WRAPPERS:
        match value.get(key):
            case dict(inner) if is_whole_call(inner, ()):
                return calls_in(inner)
            case [_, *_] as items:
                return calls_in(items)
    if len(value) != 1 or value.keys() & {*ARGUMENT_KEYS, "name", "function"}:
        raise Malformed("an item is not a call")
    [(name, arguments)] = value.items()
    return [RawCall(name, [], _as_arguments(arguments or None))]


def _call(name: str, call: dict[str, Any]) -> RawCall:
    key = next((key for key in _ALL_ARGUMENT_KEYS if key in call), None)
    if key is None:
        if call.keys() - {"name", "function", "id", "type"}:
            raise Malformed("a call has no `arguments`")
        return RawCall(name, [], {})
    given = call[key]
    if key.endswith("input") and isinstance(given, str) and not given.lstrip().startswith("{"):
        return RawCall(name, [given] if given else [], {})
    return RawCall(name, [], _as_arguments(given))


def _as_arguments(arguments: object) -> dict[str, Any]:
    match read_values(arguments) if isinstance(arguments, str) else [arguments]:
        case [] | [None]:
            return {}
        case [dict(named)]:
            return named
    raise Malformed("a call's arguments are not an object")
