"""One store for a model's keys and values. A token has one slot, however many prompts share it."""

import numpy as np
import torch
from numpy.typing import NDArray

Slots = NDArray[np.int64]

LEAST_CPU_BYTES = 32 * 1024**2
"""For each layer. malloc maps this much afresh, while smaller steps leave holes in its heap."""


class SlotPool:
    def __init__(self) -> None:
        self._holders = np.zeros(0, dtype=np.int64)
        self._layers: dict[int, torch.Tensor] = {}

    @property
    def bytes_held(self) -> int:
        each = sum(states[0].nbytes for states in self._layers.values())
        return each * int(np.count_nonzero(self._holders))

    def take(self, count: int) -> Slots:
        """The lowest free slots, since memory that is never written costs nothing on a CPU."""
        if (short := count - int(np.count_nonzero(self._holders == 0))) > 0:
            self._holders = np.pad(self._holders, (0, short + len(self._holders) // 4))
        return self.hold(np.flatnonzero(self._holders == 0)[:count])

    def hold(self, slots: Slots) -> Slots:
        self._holders[slots] += 1
        return slots

    def release(self, slots: Slots) -> None:
        self._holders[slots] -= 1

    def write(self, layer: int, slots: torch.Tensor, added: torch.Tensor) -> torch.Tensor:
        """All the layer's states with `added` in place, as (slot, key or value, head, width)."""
        states = self._layers.get(layer, added[:0])
        if len(states) < len(self._holders):
            least = LEAST_CPU_BYTES // added[0].nbytes + 1 if added.is_cpu else 0
            grown = added.new_empty(max(least, len(self._holders)), *added.shape[1:])
            grown[: len(states)] = states
            states = self._layers[layer] = grown
        states[slots] = added
        return states
