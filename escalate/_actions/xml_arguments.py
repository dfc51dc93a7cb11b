"""Reads arguments written as tags. Their values are raw text, so this is not quite XML."""

import re
from typing import Any

from escalate._actions.action import Malformed
from escalate._actions.untyped import Untyped

ATTRIBUTES = r"""(?:\s++[\w-]++=(?:"[^"<]*+"|'[^'<]*+'|[\w.-]++))*+"""
_ATTRIBUTE = re.compile(r"""([\w-]++)=(?:"([^"]*+)"|'([^']*+)'|([\w.-]++))""")
_ARGUMENT = re.compile(
    r"\s*+(?:<\w*?arg_key>(?P<key>[^<]++)</\w*?arg_key>\s*+)?"
    rf"<(?P<tag>[^\s<>=/|]++)(?:=(?P<assigned>[^<>\n]++))?(?P<attributes>{ATTRIBUTES})\s*+>"
)
_END = re.compile(r"\s*+</[^\s<>]++>")
_CDATA = re.compile(r"\s*+<!\[CDATA\[(.*)\]\]>\s*+", re.DOTALL)


def attributes_in(text: str) -> dict[str, str]:
    return {name: "".join(value) for name, *value in _ATTRIBUTE.findall(text)}


def starts_arguments(text: str, position: int) -> bool:
    return bool(_ARGUMENT.match(text, position))


def read_arguments(text: str, position: int) -> tuple[dict[str, Any], int]:
    """The arguments from `position` on, and the end of the tag that closes them."""
    arguments: dict[str, Any] = {}
    while opening := _ARGUMENT.match(text, position):
        attributes = attributes_in(opening["attributes"])
        key = opening["key"] or opening["assigned"] or attributes.get("name", opening["tag"])
        if (key := key.strip("\"' \n")) in arguments:
            raise Malformed("an argument is given twice")
        value, position = read_text(text, opening.end(), opening["tag"])
        arguments[key] = value.text if attributes.get("string") == "true" else value
    if not (end := _END.match(text, position)):
        raise Malformed("a call's tag is not closed")
    return arguments, end.end()


def read_text(text: str, start: int, tag: str) -> tuple[Untyped, int]:
    closing = f"</{tag}>"
    if (end := text.find(closing, start)) < 0:
        raise Malformed("an argument's tag is not closed")
    # Templates put a value on lines of its own. Any other space may be a file's indentation.
    value = text[start:end].removeprefix("\n").removesuffix("\n")
    return Untyped(data[1] if (data := _CDATA.fullmatch(value)) else value), end + len(closing)
