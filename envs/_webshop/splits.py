"""Goals as tasks, in an order whose every prefix is a usable sample."""

from collections.abc import Callable, Sequence
from typing import overload

import numpy as np

from escalate._base.errors import BadInput
from escalate._tasks import Task

_VALIDATION_START, _TRAIN_START = 500, 1500
_TRAIN_PER_TEST = 3


class _Tasks(Sequence[Task]):
    """Tasks made on demand, as a full catalogue has millions of synthetic goals."""

    def __init__(self, turns: np.ndarray, task: Callable[[int], Task]) -> None:
        self._goals = np.argsort(turns, kind="stable")
        self._task = task

    def __len__(self) -> int:
        return len(self._goals)

    @overload
    def __getitem__(self, place: int) -> Task: ...
    @overload
    def __getitem__(self, place: slice) -> list[Task]: ...
    def __getitem__(self, place: int | slice) -> Task | list[Task]:
        if isinstance(place, slice):
            return [self._task(goal) for goal in self._goals[place].tolist()]
        return self._task(int(self._goals[place]))


def by_product(asins: np.ndarray, products: np.ndarray) -> Sequence[Task]:
    """Products take turns, or a few with hundreds of goals each would fill any prefix.

    `products` gives each goal's place in `asins`.
    """
    grouped = np.argsort(products, kind="stable")
    sizes = np.bincount(products)
    turns = np.empty_like(grouped)
    turns[grouped] = np.arange(len(products)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return _Tasks(turns, lambda goal: Task(str(goal), scenario=str(asins[products[goal]])))


def by_index(count: int) -> Sequence[Task]:
    """The original's ranges, dealt as one test, one validation and three training goals."""
    if count <= _TRAIN_START:
        raise BadInput(
            f"Splitting by index trains on goals from {_TRAIN_START} up, and there are only "
            f"{count}. Set `split` to 'product', or use more goals."
        )
    test, validation = np.arange(_VALIDATION_START), np.arange(_TRAIN_START - _VALIDATION_START)
    train = np.arange(count - _TRAIN_START) // _TRAIN_PER_TEST
    return _Tasks(np.concatenate([test, validation, train]), _indexed_task)


def _indexed_task(goal: int) -> Task:
    if goal >= _TRAIN_START:
        return Task(str(goal), split="train")
    return Task(str(goal), split="test" if goal < _VALIDATION_START else "validation")
