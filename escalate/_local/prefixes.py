"""Keeps the keys and values of recent prompts, so that a shared opening is read once."""

import numpy as np
import torch
from numpy.typing import NDArray

MAX_BYTES = 4 * 1024**3
MAX_PROMPTS = 256


class PrefixCache:
    def __init__(self) -> None:
        self._entries: list[tuple[NDArray[np.int64], torch.Tensor]] = []

    def longest(self, tokens: list[int]) -> torch.Tensor | None:
        """The states of as much of the start of `tokens` as is kept."""
        wanted = np.array(tokens, dtype=np.int64)
        length, best = max(
            ((_shared(wanted, kept), index) for index, (kept, _) in enumerate(self._entries)),
            default=(0, 0),
        )
        return self._entries[best][1][:, :, :, :length] if length else None

    def keep(self, tokens: list[int], states: torch.Tensor) -> None:
        added = np.array(tokens, dtype=np.int64)
        # An episode's earlier step is a prefix of this one, which now serves for both.
        self._entries = [
            (kept, old) for kept, old in self._entries if _shared(added, kept) < len(kept)
        ]
        self._entries.append((added, states[:, :, :, : len(tokens)].clone()))
        while (
            len(self._entries) > MAX_PROMPTS or sum(s.nbytes for _, s in self._entries) > MAX_BYTES
        ):
            del self._entries[0]


def _shared(a: NDArray[np.int64], b: NDArray[np.int64]) -> int:
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if len(different) else length
