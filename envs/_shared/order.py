"""Orders tasks so that `tasks.limit` takes some of every kind."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")


def interleaved(items: Iterable[T], kind: Callable[[T], Hashable]) -> list[T]:
    """The first item of each kind, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(item: T) -> int:
        seen[kind(item)] += 1
        return seen[kind(item)]

    return sorted(items, key=turn)
