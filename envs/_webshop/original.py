"""Visits to the user's own `WebAgentTextEnv`."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from escalate._base.errors import BadInput, RequestFailed
from escalate._base.imports import import_named
from escalate.envs._webshop.actions import ShopAction
from escalate.envs._webshop.backend import Screen

# The original draws from the global generator, and its objects may share one `SimServer`.
_LOCK = threading.Lock()
_SERIALS = count()


class OriginalBrowser:
    def __init__(self, factory: str, seed: int) -> None:
        self._env = _make(factory, seed)
        self._core = getattr(self._env, "unwrapped", self._env)
        mode = getattr(self._core, "observation_mode", None)
        if mode != "text" or not hasattr(self._core, "server"):
            raise BadInput(
                f"{factory} gave a {type(self._core).__name__} with observation_mode={mode!r}. "
                "It should return WebAgentTextEnv(observation_mode='text', ...)."
            )
        # A server files visits under the goal's index, so two visits to one goal would collide.
        self._core.session_prefix = f"escalate{next(_SERIALS)}-"

    def goal_products(self) -> list[str]:
        """The ASIN behind each goal."""
        return [goal["asin"] for goal in self._core.server.goals]

    def open(self, goal: int) -> Screen:
        with _calling(f"reset({goal})"):
            text, _ = self._env.reset(session=goal)
            return Screen(text, self._clickables())

    def act(self, action: ShopAction) -> Screen:
        with _calling(str(action)):
            text, reward, done, _ = self._env.step(str(action))
            return Screen(text, () if done else self._clickables(), float(reward), bool(done))

    def _clickables(self) -> list[str]:
        return list(self._core.get_available_actions()["clickables"])


def _make(factory: str, seed: int) -> Any:
    """Call the factory with prices seeded, so that every object has the same goals."""
    make = import_named(factory)
    with _LOCK:
        state = random.getstate()
        random.seed(seed)
        try:
            return make()
        except Exception as error:
            raise BadInput(
                f"{factory}() raised {type(error).__name__}: {error}. It should take no "
                "arguments and return a new WebAgentTextEnv."
            ) from error
        finally:
            random.setstate(state)


@contextmanager
def _calling(what: str) -> Iterator[None]:
    with _LOCK:
        try:
            yield
        except Exception as error:
            raise RequestFailed(
                f"WebAgentTextEnv failed on {what}: {type(error).__name__}: {error}"
            ) from error
