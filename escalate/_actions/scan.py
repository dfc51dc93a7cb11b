"""Finds the calls in a reply's text, from left to right. Whatever lies between them is prose.

Something that starts as a call and does not parse makes the whole reply invalid.
"""

import re
from collections.abc import Callable

from escalate._actions.action import Malformed
from escalate._actions.json_calls import ARGUMENT_KEYS, calls_in, read_values
from escalate._actions.python_calls import STRING, RawCall, read_python_calls

Found = tuple[list[RawCall], int]
"""The calls at one place, if any, and where to go on from."""

_NAME = r"[^\W\d][\w.-]*+"
_TAG = r"(?i:</?tool_?call>)"
_START = re.compile(
    rf"(?P<block>{_TAG})"
    rf"|(?P<tagged><function={_NAME}>|\[TOOL_CALLS\]{_NAME}\[ARGS\])"
    rf"""|(?P<json>(?:\[\s*+)?\{{\s*+["'])"""
    rf"|(?P<listed>\[\s*+{_NAME}(?:\(|=|\s*+\Z|\]\s*+\Z))"
    rf"|(?P<bare>(?<![\w.-]){_NAME}\()"
)
_WORD = re.compile(_NAME)
_BRACKET = re.compile(rf"{STRING}|([\[({{])|([\])}}])", re.DOTALL)
_CLOSING_TAG = re.compile(rf'"(?:\\.|[^"\\])*+"?|({_TAG})', re.DOTALL)
_FENCE_OR_SPACE = r"(?:```[\w+-]*+[ \t]*+(?=\r?\n)|```(?:json|python)?|[`\s])"
_NOTHING = re.compile(rf"{_FENCE_OR_SPACE}*+")
_BETWEEN_CALLS = re.compile(r"[\s,;]*+")
_LINE_END = re.compile(rf"[ \t`*.;,]*+(?:\r?\n|\Z|#)|[ \t]*+[,;]\s*+{_NAME}\(")
_LEFTOVER = re.compile(r"""[ \t,]*+(?:[\])}=]|["']\w++["']\s*+:|\w++=)|\.\w++\(""")
_KEYWORD = re.compile(r"[(,]\s*+\w++\s*+=(?!=)")
_NAMED = re.compile(r"""["'](?:name|function)["']\s*+:\s*+["']([^"']*+)""")
_ARGUMENTS = re.compile(rf"""["'](?:{"|".join(ARGUMENT_KEYS)})["']\s*+:""")
_FIRST_KEY = re.compile(r"""\[?\s*+\{\s*+["']([^"']++)["']\s*+:\s*+(["']?[\[{])""")
_MAX_UNCLOSED = 20


class Scanner:
    def __init__(self, text: str, is_tool: Callable[[str], bool] | None) -> None:
        """Without `is_tool`, no tools are known, and form alone decides what is a call."""
        self._text = text
        self._is_tool = is_tool or (lambda name: False)
        self._has_tools = is_tool is not None
        self._opening = _skip(_NOTHING, text, 0)
        self._after_call = -1
        self._unclosed = 0

    def calls(self) -> list[RawCall]:
        readers = {
            "block": self._block,
            "tagged": self._tagged,
            "json": self._json,
            "listed": self._listed,
            "bare": self._bare,
        }
        calls: list[RawCall] = []
        position = 0
        while start := _START.search(self._text, position):
            found, position = readers[str(start.lastgroup)](start)
            if found:
                if start.lastgroup != "block" and _LEFTOVER.match(self._text, position):
                    raise Malformed("a call closes too early")
                calls += found
                self._after_call = _skip(_BETWEEN_CALLS, self._text, position)
        return calls

    def _block(self, opening: re.Match[str]) -> Found:
        tags = (token for token in _CLOSING_TAG.finditer(self._text, opening.end()) if token[1])
        closing = next(tags, None)
        if opening[0][1] == "/" or closing is None or closing[0][1] != "/":
            raise Malformed("a <tool_call> block is not opened and closed")
        start = _skip(_NOTHING, self._text, opening.end())
        body = self._text[start : closing.start()].rstrip("` \t\r\n")
        is_json = body.lstrip("[ \t\r\n").startswith("{")
        if not (calls := calls_in(read_values(body)) if is_json else read_python_calls(body)):
            raise Malformed("a <tool_call> block is empty")
        return calls, closing.end()

    def _tagged(self, tag: re.Match[str]) -> Found:
        """Llama's `<function=f>{...}` and Mistral's `[TOOL_CALLS]f[ARGS]{...}`."""
        end = self._closing(tag.end())
        call = {"name": _WORD.findall(tag[0])[1], "arguments": self._text[tag.end() : end]}
        if end is None:
            raise Malformed("a call has no arguments, or does not close them")
        return calls_in(call), end

    def _json(self, start: re.Match[str]) -> Found:
        end = self._closing(start.start())
        text = self._text[start.start() : end]
        named, first = _NAMED.search(text), _FIRST_KEY.match(text)
        is_call = named and (_ARGUMENTS.search(text) or self._is_tool(named[1]))
        # BFCL's own results are keyed by the tool's name, with the arguments in a string.
        is_keyed = first and (first[2] == '"{' or self._is_tool(first[1]))
        if is_call or is_keyed:
            return calls_in(read_values(text)), end or len(self._text)
        return [], end or start.end()

    def _listed(self, start: re.Match[str]) -> Found:
        name = _WORD.findall(start[0])[0]
        opens_reply = start.start() == self._opening
        if not start[0].endswith("("):
            if opens_reply and (self._is_tool(name) or start[0].endswith("=")):
                raise Malformed("a call has no parentheses")
            return [], start.end()
        end = self._closing(start.start())
        text = self._text[start.start() : end]
        is_python_code = not opens_reply and " for " in text and not self._is_tool(name)
        if (opens_reply or self._is_tool(name) or _KEYWORD.search(text)) and not is_python_code:
            return read_python_calls(text), end or len(self._text)
        return [], start.end() if end is None else self._past_prose(start, end)

    def _bare(self, start: re.Match[str]) -> Found:
        """Prose is full of words before a bracket, so more than that is needed."""
        known = self._is_tool(start[0][:-1])
        opens_reply, follows_call = (
            start.start() == at for at in (self._opening, self._after_call)
        )
        if not (known or opens_reply or follows_call):
            return [], start.end()
        end = self._closing(start.end() - 1)
        text = self._text[start.start() : end]
        explicit = bool(_KEYWORD.search(text))
        ends_line = end is None or bool(_LINE_END.match(self._text, end))
        if known or follows_call:
            is_call = ends_line or (explicit and (opens_reply or follows_call))
        else:
            is_call = ends_line and (explicit or not self._has_tools)
        if is_call:
            return read_python_calls(text), end or len(self._text)
        return [], end or start.end()

    def _past_prose(self, start: re.Match[str], end: int) -> int:
        """A list that opens with an unknown name is still a list of calls if it holds a tool."""
        inner = _START.finditer(self._text, start.end(), end)
        if any(found["bare"] and self._is_tool(found[0][:-1]) for found in inner):
            raise Malformed("a list mixes calls with something else")
        return end

    def _closing(self, start: int) -> int | None:
        """Where the first bracket from `start` on closes."""
        depth = 0
        for token in _BRACKET.finditer(self._text, start):
            depth += bool(token[1]) - bool(token[2])
            if token[2] and depth <= 0:
                return token.end()
        # Each of these costs a pass over the rest of the reply.
        self._unclosed += 1
        if self._unclosed > _MAX_UNCLOSED:
            raise Malformed("too many brackets are left open")
        return None


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    return found.end() if (found := pattern.match(text, position)) else position
