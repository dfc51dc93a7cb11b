"""Visits to AgentGym's WebShop server."""

import weakref
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from escalate._base.errors import BadInput, GaveUp, RequestFailed, Unavailable
from escalate.envs._webshop.actions import ShopAction
from escalate.envs._webshop.backend import Screen

T = TypeVar("T")

# The server loads the whole catalogue for every environment that it creates.
_TIMEOUT = httpx2.Timeout(600, connect=10)


class _Step(BaseModel):
    state: str
    reward: float
    done: bool


class _Available(BaseModel):
    clickables: list[str]


class AgentGymServer:
    def __init__(self, url: str) -> None:
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise BadInput(f"`url` should look like http://localhost:36001, but is {url!r}.")
        self.url = url
        # A step cannot be retried, so never send one down a connection that may have gone stale.
        fresh = httpx2.Limits(max_keepalive_connections=0)
        self._client = httpx2.Client(base_url=address, timeout=_TIMEOUT, limits=fresh)
        weakref.finalize(self, self._client.close)

    def request(self, shape: type[T], method: str, path: str, **content: Any) -> T:
        is_passing = False  # Such a fault is no fault of the episode's.
        try:
            response = self._client.request(method, path, **content)
            if response.is_success:
                return TypeAdapter(shape).validate_json(response.content)
            fault, is_passing = f"status {response.status_code}", response.status_code > 500
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unavailable(
                f"Cannot reach {self.url} ({error}). Start AgentGym's WebShop server there, "
                "or set `path` in place of `url` to use the embedded engine."
            ) from error
        except (httpx2.RequestError, UnicodeEncodeError) as error:
            fault = f"{type(error).__name__}: {error}"
            is_passing = isinstance(error, httpx2.RequestError)
        except ValidationError:
            fault = f"an answer of the wrong shape: {response.text[:80]!r}"
        raise (GaveUp if is_passing else RequestFailed)(
            f"{method} {path} at {self.url} failed with {fault}."
        )


class AgentGymBrowser:
    """One of the server's environments. It has no way to delete them, so they are reused."""

    def __init__(self, server: AgentGymServer) -> None:
        self._server = server
        try:
            self._id = {"env_idx": server.request(int, "POST", "/create")}
        except RequestFailed as error:
            raise Unavailable(f"{error} Check that it is AgentGym's WebShop server.") from error

    def open(self, goal: int) -> Screen:
        body = {**self._id, "session_id": goal}
        try:
            text, _ = self._server.request(tuple[str, Any], "POST", "/reset", json=body)
        except RequestFailed as error:
            raise type(error)(
                f"{error} If the server has no goal {goal}, lower `goal_count`."
            ) from error
        return Screen(text, self._clickables())

    def act(self, action: ShopAction) -> Screen:
        body = {**self._id, "action": str(action)}
        step = self._server.request(_Step, "POST", "/step", json=body)
        return Screen(step.state, () if step.done else self._clickables(), step.reward, step.done)

    def _clickables(self) -> list[str]:
        path = "/available_actions"
        return self._server.request(_Available, "GET", path, params=self._id).clickables
