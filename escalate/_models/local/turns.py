"""All models take turns on one thread. Side by side, their thread pools would fight for cores."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

turns: SimpleQueue[Callable[[], None]] = SimpleQueue()


def _take_turns() -> None:
    while True:
        turns.get()()


# Not an executor, which takes no more work at exit, while a collector may still be finishing.
threading.Thread(target=_take_turns, name="escalate-model", daemon=True).start()
