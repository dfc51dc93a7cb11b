"""Vectors by state and sample, in a temporary file."""

import copy
import tempfile
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput


class DiskArray:
    def __init__(self, folder: Path, state_shape: tuple[int, ...]) -> None:
        # Not in the system's temporary folder, which may be memory itself.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed with the last view)
        self._whole: DiskArray | None = None
        self._state_shape = state_shape
        self._rows: range | NDArray[np.intp] = range(0)
        weakref.finalize(self, self._file.close)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._rows), *self._state_shape

    def append(self, state: Floats) -> None:
        if state.shape != self._state_shape:
            raise BadInput(
                f"One state has features of shape {self._state_shape} and another {state.shape}. "
                "The feature source must give vectors of one width."
            )
        self._file.write(state.astype(np.float32).tobytes())
        self._file.flush()
        self._rows = range(len(self._rows) + 1)

    def view(self, states: NDArray[np.intp]) -> "DiskArray":
        """Some of the states, unread."""
        view = copy.copy(self)
        view._whole, view._rows = self._whole or self, self._places(states)
        return view

    def __getitem__(self, states: NDArray[np.intp]) -> Floats:
        # Mapped anew each time, so that what has been read does not pile up in memory.
        mapped = np.memmap(self._file, np.float32, "r").reshape(-1, *self._state_shape)
        return np.asarray(mapped).take(self._places(states), axis=0)

    def _places(self, states: NDArray[np.intp]) -> NDArray[np.intp]:
        return states if isinstance(self._rows, range) else self._rows[states]
