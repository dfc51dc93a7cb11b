"""The store and the cap on tokens, and a worker's way to them."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from escalate._base.errors import Unavailable
from escalate._chat.messages import Prompt
from escalate.collect._sampling.token_cap import TokenCap
from escalate.collect._store import Store


class Keeper:
    def __init__(self, folder: Path, limit: int | None, spent: int) -> None:
        self._store = Store(folder)
        self._cap = TokenCap(limit, spent)
        self._lives: Counter[int] = Counter()
        self._reserved: Counter[int] = Counter()
        self._lock = threading.Lock()

    def call(self, method: str, *arguments: object) -> Any:
        return getattr(self._store, method)(*arguments)

    def join(self, worker: int) -> int:
        """Which of its lives this is. What the last had in flight may be billed, so it is spent."""
        with self._lock:
            lost = self._reserved.pop(worker, 0)
            self._cap.settle(lost, lost)
            self._lives[worker] += 1
            return self._lives[worker]

    def reserve(self, worker: int, life: int, most: int) -> None:
        self._cap.reserve(most)
        with self._lock:
            if life == self._lives[worker]:
                self._reserved[worker] += most
            else:
                self._cap.settle(most, 0)

    def settle(self, worker: int, life: int, reserved: int, cost: int) -> None:
        with self._lock:
            if life == self._lives[worker]:
                self._reserved[worker] -= reserved
                self._cap.settle(reserved, cost)

    def room_for_replies(self, prompt: Prompt) -> float:
        return self._cap.room_for_replies(prompt)

    def spent(self) -> int:
        return self._cap.spent

    def close(self) -> None:
        self._store.close()


class RemoteStore:
    """Has the methods of `Store`."""

    def __init__(self, keeper: Any) -> None:
        self._keeper = keeper

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: result_of(self._keeper.call.remote(method, *arguments))


class RemoteCap(TokenCap):
    def __init__(self, keeper: Any, worker: int) -> None:
        self._keeper = keeper
        self._name = (worker, result_of(keeper.join.remote(worker)))

    def room_for_replies(self, prompt: Prompt) -> float:
        return float(result_of(self._keeper.room_for_replies.remote(prompt)))

    def reserve(self, most: int) -> None:
        result_of(self._keeper.reserve.remote(*self._name, most))

    def settle(self, reserved: int, cost: int) -> None:
        self._keeper.settle.remote(*self._name, reserved, cost)


def result_of(call: Any) -> Any:
    """What a remote call returns or raises."""
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise Unavailable(
            f"Ray lost a process for good: {str(error).splitlines()[0]} The same command resumes."
        ) from None
