"""BFCL's function descriptions as OpenAI tool schemas."""

from typing import Any

from escalate._actions.action import underscored
from escalate._messages import Tool

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def as_tool(function: dict[str, Any]) -> Tool:
    """The schema that a chat API accepts: JSON's type names, and no dot in the name."""
    return {
        "type": "function",
        "function": {
            "name": underscored(function["name"]),
            "description": function["description"],
            "parameters": _with_json_types(function["parameters"]),
        },
    }


def _with_json_types(schema: dict[str, Any]) -> dict[str, Any]:
    converted = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        converted["type"] = _JSON_TYPES.get(kind, kind)
    if isinstance(items := schema.get("items"), dict):
        converted["items"] = _with_json_types(items)
    if isinstance(properties := schema.get("properties"), dict):
        converted["properties"] = {
            name: _with_json_types(spec) if isinstance(spec, dict) else spec
            for name, spec in properties.items()
        }
    return converted
