"""Keeps the keys and values of recent steps, so that the next step reads only what is new.

Single steps share little but their opening, so few are kept. Episodes earn more by coming back.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._models.local.slots import SlotPool, Slots

MIN_BYTES = 256 * 1024**2
MAX_BYTES = 4 * 1024**3
MIN_PROMPTS = 8
MAX_PROMPTS = 256
REWRITTEN_TOKENS = 8
"""Some templates end a prompt with a few tokens that they leave out of the history."""


@dataclass(eq=False)
class _Entry:
    tokens: NDArray[np.int64]
    prompt_length: int
    slots: Slots
    """Empty once evicted. The tokens stay, to recognise an episode that comes back late."""
    awaited_by: list[int] | None = None


class PrefixCache:
    def __init__(self, pool: SlotPool) -> None:
        self._pool = pool
        self._entries: list[_Entry] = []
        self._room = MIN_PROMPTS

    def expect(self, prompt: list[int]) -> None:
        """Note a prompt as it arrives, so that the step that it follows outlasts its wait."""
        wanted = np.array(prompt, dtype=np.int64)
        for age, entry in enumerate(reversed(self._entries)):
            if _shared(wanted, entry.tokens) >= entry.prompt_length - REWRITTEN_TOKENS:
                entry.awaited_by = prompt
                if len(prompt) > entry.prompt_length + REWRITTEN_TOKENS:
                    self._room = max(self._room, MIN_PROMPTS + 2 * age)
                return

    def longest(self, prompt: list[int]) -> Slots:
        """The slots of as much of its start as is kept. The last token is always read again."""
        for entry in self._entries:
            if entry.awaited_by is prompt:
                entry.awaited_by = None
        wanted = np.array(prompt[:-1], dtype=np.int64)
        found = (entry.slots[: _shared(wanted, entry.tokens)] for entry in self._entries)
        return max(found, key=len, default=wanted[:0])

    def keep(self, prompt: list[int], reply: list[int], slots: Slots) -> None:
        """`slots` begin with those of the prompt and the reply."""
        tokens = np.array(prompt + reply, dtype=np.int64)
        added = _Entry(tokens, len(prompt), self._pool.hold(slots[: len(tokens)]))
        # An episode's earlier prompt is a prefix of this one, which now serves for both.
        for entry in [e for e in self._entries if _shared(tokens, e.tokens) >= e.prompt_length]:
            added.awaited_by = added.awaited_by or entry.awaited_by
            self._forget(entry)
        self._entries.append(added)
        if len(self._entries) > MAX_PROMPTS:
            self._forget(self._entries[0])
        self._evict([e for e in self._entries[: -self._room] if not e.awaited_by], MIN_BYTES)
        self._evict(sorted(self._entries[:-1], key=lambda e: bool(e.awaited_by)), MAX_BYTES)

    def clear(self) -> None:
        while self._entries:
            self._forget(self._entries[0])

    def _evict(self, entries: list[_Entry], down_to: int) -> None:
        for entry in entries:
            if len(entry.slots) and self._pool.bytes_held > down_to:
                self._pool.release(entry.slots)
                entry.slots = entry.slots[:0]

    def _forget(self, entry: _Entry) -> None:
        self._pool.release(entry.slots)
        self._entries.remove(entry)


def _shared(a: NDArray[np.int64], b: NDArray[np.int64]) -> int:
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if len(different) else length
