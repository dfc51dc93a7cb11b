"""Which reading of a reply's text comes first, for an agent with tools and for one without."""

import re

from escalate._actions.action import Malformed
from escalate._actions.commands import command, other_commands, shell_commands
from escalate._actions.headed_calls import BAR
from escalate._actions.lookalikes import reject_lookalikes
from escalate._actions.python_calls import NAME, RawCall, read_python_calls
from escalate._actions.react import react_calls, worded_actions
from escalate._actions.scan import Scanner
from escalate._actions.toolbox import Toolbox

_FIRST_SIGN = re.compile(
    rf"(?P<markup>(?<!`)<[^\s<>]{{0,20}}?(?:tool.?call|function[=_]|invoke|[{BAR}]channel)"
    r"|\[TOOL_CALLS\]|^<[a-z]++_\w++>\s*+<)|```|Action",
    re.MULTILINE,
)
_ONLY_FENCE = re.compile(rf"```({NAME})\n((?:(?!```).)++)```", re.DOTALL)


def with_tools(text: str, tools: Toolbox) -> list[RawCall]:
    calls = react_calls(text, tools) if tools and not _opens_with_markup(text) else []
    if calls := calls or Scanner(text, tools).calls():
        return calls
    if (fence := _ONLY_FENCE.fullmatch(text)) and len(tools.parameters(fence[1])) == 1:
        return [RawCall(fence[1], [fence[2].strip()], {})]
    reject_lookalikes(text, tools)
    return []


def without_tools(text: str, tools: Toolbox) -> list[RawCall]:
    if not _opens_with_markup(text):
        if calls := react_calls(text, tools) or shell_commands(text):
            return calls
        if blocks := other_commands(text):
            return [call for block in blocks for call in _program(block, tools)]
        if actions := worded_actions(text):
            return [call for action in actions for call in _worded(action, tools)]
    if not (calls := Scanner(text, tools).calls()):
        reject_lookalikes(text, tools)
    return calls


def _opens_with_markup(text: str) -> bool:
    """Then a fence or a label further on lies within an argument."""
    return bool((sign := _FIRST_SIGN.search(text)) and sign["markup"])


def _program(block: RawCall, tools: Toolbox) -> list[RawCall]:
    """A block that holds nothing but calls is those calls."""
    code = block.named["command"]
    if code.startswith(("[", "{", "<")):
        return Scanner(code, tools).calls() or [block]
    try:
        return read_python_calls(code) or [block]
    except (Malformed, RecursionError):
        return [block]


def _worded(action: str, tools: Toolbox) -> list[RawCall]:
    try:
        calls = Scanner(action, tools).calls()
    except Malformed:
        calls = []
    return calls or [command("action", action)]
