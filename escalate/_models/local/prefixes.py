"""Keeps the keys and values of recent steps, so that the next step reads only what is new."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

MAX_BYTES = 4 * 1024**3
MAX_PROMPTS = 256


class _Entry(NamedTuple):
    tokens: NDArray[np.int64]
    prompt_length: int
    states: torch.Tensor


class PrefixCache:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def longest(self, tokens: list[int]) -> torch.Tensor | None:
        """The states of as much of the start of `tokens` as is kept."""
        wanted = np.array(tokens, dtype=np.int64)
        length, best = max(
            ((_shared(wanted, entry.tokens), index) for index, entry in enumerate(self._entries)),
            default=(0, 0),
        )
        return self._entries[best].states[:, :, :, :length] if length else None

    def keep(self, prompt: list[int], reply: list[int], states: torch.Tensor) -> None:
        """`states` begin with those of the prompt and the reply."""
        added = np.array(prompt + reply, dtype=np.int64)
        # An episode's earlier prompt is a prefix of this one, which now serves for both.
        self._entries = [e for e in self._entries if _shared(added, e.tokens) < e.prompt_length]
        self._entries.append(_Entry(added, len(prompt), states))
        while (
            len(self._entries) > MAX_PROMPTS
            or sum(entry.states.nbytes for entry in self._entries) > MAX_BYTES
        ):
            del self._entries[0]


def _shared(a: NDArray[np.int64], b: NDArray[np.int64]) -> int:
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if len(different) else length
