"""The state of backends as plain values, private parts and random generators included."""

from random import Random
from typing import Any

# A wall-clock time that no tool shows, and a cache that is rebuilt before each use.
_UNOBSERVABLE = {"_last_modified", "_flight_cost_lookup"}


def snapshot(instances: dict[str, Any]) -> list[Any]:
    """Objects are numbered and listed flat: folders nest to any depth, and can form cycles.

    As in BFCL's checker, the order of keys is ignored and 1 equals 1.0.
    """
    objects: list[Any] = []
    numbers: dict[int, int] = {}

    def describe(value: Any) -> Any:
        match value:
            case float() if value.is_integer():
                return int(value)
            case None | str() | int() | float():
                return value
            case dict():
                return {repr(key): describe(value[key]) for key in sorted(value, key=repr)}
            case list() | tuple():
                return [describe(item) for item in value]
            case set():
                return sorted(map(repr, value))
            case Random():
                return value.getstate()
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return {"object": numbers[id(value)]}

    described = [describe(instances)]
    # The list grows as the loop meets new objects.
    for item in objects:
        described.append(describe({k: v for k, v in vars(item).items() if k not in _UNOBSERVABLE}))
    return described
