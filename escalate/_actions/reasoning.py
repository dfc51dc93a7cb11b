"""Tells a reply's reasoning from what it says."""

import re
from typing import NamedTuple

_TAGS = "think|thinking|reasoning"
REASONING_START = re.compile(rf"\s*<({_TAGS})>")
REASONING_END = re.compile(rf"</(?:{_TAGS})>")

_BLOCKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in (*_TAGS.split("|"), "seed:think", "mm:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_OPENING = re.compile(rf"\s*+(?:<\|start\|>assistant)?({'|'.join(map(re.escape, _BLOCKS))})")
# gpt-oss's channels, without their special tokens.
_STRIPPED = re.compile(r"analysis(.*?)assistant(?=commentary|analysis|final| to=)", re.DOTALL)


class Parts(NamedTuple):
    reasoning: str
    said: str | None
    """None if the reasoning never ends."""


def split_reasoning(text: str) -> Parts:
    if stripped := _STRIPPED.match(text):
        return Parts(stripped[1], text[stripped.end() :])
    if not _OPENING.match(text):
        # Some chat templates open the block themselves.
        end = REASONING_END.search(text)
        if end and not _ends_inside_argument(text[: end.start()]):
            return Parts(text[: end.start()], text[end.end() :])
        return Parts("", text)
    blocks, position = [], 0
    while start := _OPENING.match(text, position):
        closing = _BLOCKS[start[1]]
        if (found := text.find(closing, start.end())) < 0:
            return Parts(text[start.end() :], None)
        blocks.append(text[start.end() : found])
        position = found + len(closing)
    return Parts("\n".join(blocks), text[position:])


def _ends_inside_argument(text: str) -> bool:
    if text.count("<parameter") > text.count("</parameter"):
        return True
    line = text.rpartition("\n")[2]
    return line.count('"') % 2 == 1 or sum(map(line.count, "([{")) > sum(map(line.count, ")]}"))
