"""Values that a form gives as bare text, and what their schema makes of them."""

from dataclasses import dataclass
from typing import Any

from escalate._actions.action import Malformed
from escalate._actions.json_calls import read_json, read_values

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_KINDS: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number", "float"},
    float: {"integer", "number", "float"},
    list: {"array", "tuple"},
    dict: {"object", "dict"},
    type(None): {"null"},
}


@dataclass(frozen=True)
class Untyped:
    text: str

    def typed(self, schema: object) -> Any:
        """The value that the text spells, unless the schema would rather have a string."""
        kinds = _kinds(schema)
        if kinds == {"string"}:
            return self.text
        try:
            value = _decoded(self.text.strip())
        except Malformed:
            return self.text
        fits = "string" not in kinds or kinds & _KINDS.get(type(value), set())
        return value if fits else self.text


def _decoded(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if text.startswith(("[", "{")) and len(values := read_values(text)) == 1:
        return values[0]
    return read_json(text)


def _kinds(schema: object) -> set[str]:
    match schema:
        case {"type": str(kind)}:
            return {kind}
        case {"type": list(kinds)}:
            return {kind for kind in kinds if isinstance(kind, str)}
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return {kind for option in options for kind in _kinds(option)}
        case {"enum": [str(), *_]}:
            return {"string"}
    return set()
