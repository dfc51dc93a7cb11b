"""A probe's features as blocks of states, so that a fit's memory does not grow with its data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from escalate._base.arrays import Vectors

KEPT_BYTES = 2**30
"""Blocks are kept in memory up to this. The rest are read again in each pass."""
BLOCK_BYTES = {"cpu": 2**23, "cuda": 2**27}
"""On a CPU, small enough to still be in the cache when the gradient reads it."""
SKETCHED_STATES = 1024
_WORTH_A_GPU = 2**28


@dataclass(frozen=True)
class Block:
    """Some states' features. A part that all samples share, such as h(p), is held once."""

    states: torch.Tensor
    parts: list[torch.Tensor]

    def times(self, weights: Sequence[torch.Tensor]) -> torch.Tensor:
        """By state, sample and model."""
        products = [part @ own for part, own in zip(self.parts, weights, strict=True)]
        return sum(products[1:], products[0])

    def transposed_times(self, residuals: torch.Tensor) -> torch.Tensor:
        """By feature and model."""
        products = []
        for part in self.parts:
            own = residuals if part.shape[1] > 1 else residuals.sum(dim=1, keepdim=True)
            products.append((own.flatten(0, 1).T @ part.flatten(0, 1)).T)
        return torch.cat(products)


class Design:
    """Parts side by side, less `origin`, which keeps float32 exact beside huge activations."""

    def __init__(
        self, parts: Sequence[Vectors], taught: NDArray[np.bool_], held: NDArray[np.bool_]
    ) -> None:
        self._parts = parts
        self.widths = [part.shape[2] for part in parts]
        state_bytes = 4 * sum(part.shape[1] * part.shape[2] for part in parts)
        self.device, room = _placement(state_bytes * len(taught))

        teaching = np.flatnonzero(taught)
        spaced = teaching[:: -(-len(teaching) // SKETCHED_STATES)]
        firsts = [part[spaced][:, 0] for part in parts]
        sketch = torch.tensor(np.concatenate(firsts, axis=1), device=self.device).float()
        self.origin = sketch.double().mean(dim=0).float()
        self.sketch = sketch - self.origin
        """One row each of a few states, spread over all that teach."""

        size = max(BLOCK_BYTES[self.device] // state_bytes, 1)
        self._spans = [
            states[start : start + size]
            for states in map(np.flatnonzero, (taught & held, taught & ~held, held & ~taught))
            for start in range(0, len(states), size)
        ]
        self._kept = list(map(self._read, self._spans[: room // (size * state_bytes)]))

    def blocks(self, wanted: NDArray[np.bool_]) -> Iterator[Block]:
        """Those of the states that teach, or of those that are held out."""
        for number, states in enumerate(self._spans):
            if wanted[states[0]]:
                yield self._kept[number] if number < len(self._kept) else self._read(states)

    def _read(self, states: NDArray[np.intp]) -> Block:
        parts = [
            torch.from_numpy(part[states]).to(self.device, torch.float32).sub_(origin)
            for part, origin in zip(self._parts, self.origin.split(self.widths), strict=True)  # type: ignore[no-untyped-call]
        ]
        return Block(torch.from_numpy(states).to(self.device), parts)


def _placement(size: int) -> tuple[str, int]:
    """Where to fit `size` bytes of features, and how many of them may stay there."""
    if size >= _WORTH_A_GPU and torch.cuda.is_available():
        # The GPU may be full of a model's server, in which case even asking fails.
        with suppress(RuntimeError):
            if (free := torch.cuda.mem_get_info()[0]) > 2 * KEPT_BYTES:
                return "cuda", free // 2
    return "cpu", KEPT_BYTES
