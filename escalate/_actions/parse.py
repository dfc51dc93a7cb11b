"""Finds the calls in a reply, whatever form they take, and binds them to their schemas."""

import re
from collections.abc import Sequence
from typing import Any

from escalate._actions.action import Action, Call, Malformed, underscored
from escalate._actions.json_calls import ARGUMENT_KEYS, calls_in, read_values
from escalate._actions.python_calls import RawCall, read_python_calls
from escalate._messages import Message, Tool, as_message, function_of, text_of

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64

Schemas = dict[str, dict[str, Any]]

_REASONING_TAGS = "think|thinking|reasoning"
_REASONING_START = re.compile(rf"\s*<({_REASONING_TAGS})>")
_REASONING_END = re.compile(rf"</(?:{_REASONING_TAGS})>")
_BLOCK_TAG = re.compile(r"</?tool_?call>", re.IGNORECASE)
_BLOCK_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"?|(</?tool_?call>)', re.IGNORECASE | re.DOTALL)
_MARKER = re.compile(r"\A(?:<\|python_tag\|>|\[TOOL_CALLS\])")
_FENCE = re.compile(r"```(?:[\w+-]*+[ \t]*+\r?\n|json\b|python\b)?")
_NAME = r"[^\W\d][\w.-]*+"
_PYTHON_START = re.compile(rf"(\[\s*+)?({_NAME})\(")
_JSON_START = re.compile(r"(?:\[\s*+)?\{")
_NAMED = re.compile(r"""["'](?:name|function)["']\s*+:\s*+["']([^"']*+)""")
_ARGUMENTS = re.compile(rf"""["'](?:{"|".join(ARGUMENT_KEYS)}|tool_calls)["']\s*+:""")
_KEYED = re.compile(r"""\[?\s*+\{\s*+["']([^"']++)["']\s*+:\s*+(["'])?\{""")
_LINE_START = re.compile(r"^[ \t]*+(?=\S)", re.MULTILINE)
_INLINE_LIST = re.compile(rf"\[\s*+({_NAME})\(")


def parse_action(reply: object, tools: Sequence[Tool] | None = None) -> Action:
    """Read reply text or an OpenAI message as an action. A bad reply gives an invalid action.

    With `tools`, names take their schema's spelling and positional arguments get their names.
    """
    message = as_message(reply)
    if message.get("choices"):
        choice = message["choices"][0]
        if choice.get("finish_reason") == "length":
            return Action(text=text_of(choice["message"]), error="the reply was cut off")
        message = choice["message"]
    functions = (function_of(tool) for tool in tools or ())
    schemas = {function["name"]: function for function in functions if "name" in function}
    text = text_of(message)
    try:
        if len(text) + len(str(message.get("tool_calls"))) > MAX_CHARACTERS:
            raise Malformed(f"the reply is over {MAX_CHARACTERS:,} characters")
        text = _without_reasoning(text).strip()
        calls = _structured_calls(message, text) or _text_calls(text, schemas)
        return Action(tuple(_bind(call, schemas) for call in calls), text)
    except Malformed as error:
        return Action(text=text, error=str(error))
    except RecursionError:
        return Action(text=text, error="the reply is nested too deeply")


def _without_reasoning(text: str) -> str:
    if not _REASONING_START.match(text):
        # Some chat templates open the block themselves. A tag inside a call is only an argument.
        end = _REASONING_END.search(text)
        starts_with_call = text.lstrip().startswith(("[", "{", "<", "`")) or _PYTHON_START.match(
            text
        )
        return text[end.end() :] if end and not starts_with_call else text
    position = 0
    while start := _REASONING_START.match(text, position):
        closing = f"</{start[1]}>"
        if (found := text.find(closing, start.end())) < 0:
            raise Malformed("the reply ends inside its reasoning")
        position = found + len(closing)
    return text[position:]


def _structured_calls(message: Message, text: str) -> list[RawCall]:
    calls = calls_in(message.get("tool_calls") or message.get("function_call") or [])
    if calls and _BLOCK_TAG.search(text):
        # A server leaves in the text the blocks that it could not parse.
        _block_calls(text)
    return calls


def _text_calls(text: str, schemas: Schemas) -> list[RawCall]:
    text = _MARKER.sub("", text).strip()
    parts = [text] if _opens_call(text, schemas) else _fenced_parts(text)
    if written := [part for part in parts if _opens_call(part, schemas)]:
        # Tried before blocks, since a tag may stand inside an argument.
        try:
            return [call for part in written for call in _read(part)]
        except Malformed:
            if not _BLOCK_TAG.search(text):
                raise
    if _BLOCK_TAG.search(text):
        return _block_calls(text)
    return _calls_after_prose(text, schemas)


def _block_calls(text: str) -> list[RawCall]:
    calls, position = [], 0
    while opening := _BLOCK_TAG.search(text, position):
        tags = (token for token in _BLOCK_TOKEN.finditer(text, opening.end()) if token[1])
        closing = next(tags, None)
        if opening[0][1] == "/" or closing is None or closing[0][1] != "/":
            raise Malformed("a <tool_call> block is not opened and closed")
        body = text[opening.end() : closing.start()].strip()
        found = _read(_fenced_parts(body)[0] if body.startswith("`") else body)
        if not found:
            raise Malformed("a <tool_call> block is empty")
        calls += found
        position = closing.end()
    return calls


def _fenced_parts(text: str) -> list[str]:
    """What stands in code fences, or in the backticks around a whole reply."""
    if _BLOCK_TAG.match(text):
        return []
    if opening := _FENCE.match(text):
        inner = text[opening.end() :].removesuffix("```").strip()
        # One fence around everything may hold further backticks inside its strings.
        if not re.search(r"^[ \t]*+```", inner, re.MULTILINE) and text.endswith("```"):
            return [inner]
    elif text.startswith("`"):
        return [text.strip("` \n")]
    return [part.strip() for part in _FENCE.split(text)[1::2]]


def _calls_after_prose(text: str, schemas: Schemas) -> list[RawCall]:
    """Calls to a known tool that end a reply. Prose is full of brackets, so others don't count."""
    for line in _LINE_START.finditer(text):
        opening = text[line.end() : line.end() + 200]
        python = _PYTHON_START.match(opening)
        named = python or (_JSON_START.match(opening) and _NAMED.search(opening))
        if named and _schema_for(named[named.lastindex or 0], schemas):
            return _read(text[line.end() :])
    for inline in _INLINE_LIST.finditer(text):
        if _schema_for(inline[1], schemas):
            return _read(text[inline.start() :].rstrip(".`"))
    return []


def _opens_call(text: str, schemas: Schemas) -> bool:
    """Whether `text` starts as a call does. If it then fails to parse, it is no abstention."""
    if python := _PYTHON_START.match(text):
        # Without a bracket it may be an answer, such as `f(x) = 2x`.
        return bool(python[1] or _schema_for(python[2], schemas)) or (
            text.endswith(")") and (not schemas or "=" in text.partition(")")[0])
        )
    if _JSON_START.match(text):
        named, keyed = _NAMED.search(text), _KEYED.match(text)
        return bool(
            _ARGUMENTS.search(text)
            or (named and _schema_for(named[1], schemas))
            or (keyed and (keyed[2] or _schema_for(keyed[1], schemas)))
        )
    listed = re.match(rf"\[\s*+({_NAME})", text)
    return bool(listed and (_schema_for(listed[1], schemas) or text[listed.end() :][:1] == "="))


def _read(text: str) -> list[RawCall]:
    return calls_in(read_values(text)) if _JSON_START.match(text) else read_python_calls(text)


def _schema_for(name: str, schemas: Schemas) -> dict[str, Any] | None:
    if name in schemas:
        return schemas[name]
    alike = [schema for known, schema in schemas.items() if underscored(known) == underscored(name)]
    return alike[0] if len(alike) == 1 else None


def _bind(call: RawCall, schemas: Schemas) -> Call:
    schema = _schema_for(call.name, schemas) or {}
    properties = (schema.get("parameters") or {}).get("properties") or {}
    if schema and len(call.positional) > len(properties):
        raise Malformed(f"too many positional arguments for {call.name}")
    names = list(properties) if schema else [str(i) for i in range(len(call.positional))]
    arguments = dict(zip(names, call.positional, strict=False))
    if arguments.keys() & call.named.keys():
        raise Malformed(f"an argument of {call.name} is given twice")
    arguments |= call.named
    _check_depth(arguments, MAX_DEPTH)
    defaults = {
        name: spec["default"]
        for name, spec in properties.items()
        if isinstance(spec, dict)
        and "default" in spec
        # Leaving out a required argument fails, whatever default the schema shows.
        and name not in (schema["parameters"].get("required") or ())
    }
    name = schema.get("name", call.name)
    # A dot is only spelling, unless it tells two tools apart.
    twins = underscored(name) != name and underscored(name) in schemas
    return Call(name, arguments, name if twins else underscored(name), defaults)


def _check_depth(value: Any, left: int) -> None:
    if isinstance(value, dict | list):
        if left == 0:
            raise Malformed("the reply is nested too deeply")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, left - 1)
