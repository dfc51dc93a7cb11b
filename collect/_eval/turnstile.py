"""Lets episodes that run side by side share one policy, in a fixed order."""

import heapq
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TASKS_PER_LANE = 4
"""With fewer, all episodes would be at the same step at once, as no real traffic is."""
_POLL_SECONDS = 0.5


class Turnstile:
    """Lanes start one round apart, and each plays one task after another.

    The order of decisions depends on nothing but what the episodes do, so a run repeats itself
    and buys nothing twice. Tasks must be started in their order, on a thread for each lane.
    """

    def __init__(self, tasks: int, most_lanes: int, pause: Callable[[], None]) -> None:
        """`pause` raises if the run is ending."""
        self.lanes = max(min(most_lanes, tasks // TASKS_PER_LANE), 1)
        self._rounds = [(lane, lane) for lane in range(self.lanes)]
        """A heap of the round in which each running task is next, and its number."""
        self._unstarted = iter(range(self.lanes, tasks))
        self._pause, self._moved = pause, threading.Condition()

    @contextmanager
    def turn(self, task: int, is_last: bool = False) -> Iterator[None]:
        with self._moved:
            while not self._moved.wait_for(lambda: self._rounds[0][1] == task, _POLL_SECONDS):
                self._pause()
            yield
            now, _ = heapq.heappop(self._rounds)
            if (following := next(self._unstarted, None) if is_last else task) is not None:
                heapq.heappush(self._rounds, (now + 1, following))
            self._moved.notify_all()

    def leave(self, task: int) -> None:
        with self.turn(task, is_last=True):
            pass
