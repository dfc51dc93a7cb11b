"""Reads calls written as JSON: OpenAI's, Hermes's, xLAM's, Llama's and BFCL's."""

import json
import math
import re
from typing import Any

from escalate._actions.action import Malformed
from escalate._actions.python_calls import RawCall, read_python_literal

ARGUMENT_KEYS = ("arguments", "parameters", "args")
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


def calls_in(value: Any) -> list[RawCall]:
    """The calls that one decoded value holds."""
    match value:
        case list():
            return [call for item in value for call in calls_in(item)]
        case {"tool_calls": list(calls)}:
            return calls_in(calls)
        case {"function": dict(function)}:
            return calls_in(function)
        case {"name": str(name)} | {"function": str(name)} if name:
            return [RawCall(name, [], _arguments(value))]
        case dict() if len(value) == 1 and not value.keys() & {*ARGUMENT_KEYS, "name", "function"}:
            [(name, arguments)] = value.items()
            return [RawCall(name, [], _arguments({"arguments": arguments or "null"}))]
    raise Malformed("an item is not a call")


def _arguments(call: dict[str, Any]) -> dict[str, Any]:
    keys = [key for key in ARGUMENT_KEYS if key in call]
    if not keys and call.keys() - {"name", "function", "id", "type"}:
        raise Malformed("a call has no `arguments`")
    arguments = call[keys[0]] if keys else None
    match read_values(arguments) if isinstance(arguments, str) else [arguments]:
        case [] | [None]:
            return {}
        case [dict(named)]:
            return named
    raise Malformed("a call's arguments are not an object")
