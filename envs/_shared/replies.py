"""A reply's text: the part after its reasoning, and its fenced code."""

import re
from collections.abc import Container

from escalate._actions import REASONING_END, REASONING_START
from escalate._chat.messages import Message, text_of

MAX_CHARACTERS = 200_000

_FENCE = re.compile(r"```[ \t]*+([\w+-]*+)[ \t]*\n(.*?)(?:```|\Z)", re.DOTALL)


def answer_text(reply: Message) -> str:
    """What follows any reasoning. Empty if the reasoning never ends, or the rest is too long."""
    text = REASONING_END.split(text_of(reply))[-1]
    if len(text) > MAX_CHARACTERS or REASONING_START.match(text):
        return ""
    return encodable(text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no request, tokenizer or database takes."""
    return text.encode(errors="replace").decode()


def fenced(text: str, languages: Container[str]) -> list[str]:
    """The Markdown code blocks that are marked as one of `languages`, or not at all."""
    blocks = []
    for match in _FENCE.finditer(text):
        language, code = match[1].lower(), match[2]
        # A block inside a list is indented along with its fence.
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        indent = before if before.isspace() else ""
        if code.strip() and (not language or language in languages):
            blocks.append("\n".join(line.removeprefix(indent) for line in code.split("\n")))
    return blocks
