"""The types of arrays."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]


class Vectors(Protocol):
    """By state, sample and feature: an array, or one that is read from disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, states: NDArray[np.intp], /) -> Floats:
        """A copy of these states' vectors."""
