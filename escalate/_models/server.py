"""HTTP to an OpenAI-compatible server: retries, replicas, and errors in the user's terms."""

import json
import time
from collections.abc import Callable, Sequence
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urljoin

import httpx2
import openai
import tenacity

from escalate._base.errors import BadInput, GaveUp, RequestFailed, Unavailable, suggestion
from escalate._models.keys import Key
from escalate._models.replicas import Replicas

T = TypeVar("T")
Pause = Callable[[float], None]
"""Waits between attempts. It may raise, to call the request off."""

MAX_RETRY_AFTER = 900.0
_LISTING_TIMEOUT = 15.0
_THROTTLED_PAUSE = 0.2
_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.5)


class Refused(RequestFailed):
    """The server understood a request and will not serve it."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class _Garbled(Exception):
    """A reply with a good status and a body that is not what was asked for."""


class Server:
    """One model's server, or several that are replicas of each other."""

    def __init__(
        self,
        urls: Sequence[str],
        role: str,
        timeout: float,
        attempts: int,
        key_env: str | None = None,
        pause: Pause = time.sleep,
    ) -> None:
        self._pause = pause
        self.url = urls[0]
        self.role = role
        self._replicas = Replicas(urls)
        self._timeout, self._attempts = timeout, attempts
        self._key = Key.of(self.url, role, key_env)
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key.value or "none", timeout=timeout, max_retries=0
        )

    def listing(self) -> dict[str, dict[str, Any]]:
        """The models on offer, by name. A free request, and so the check that a server is up."""
        try:
            return _retrying(min(self._attempts, 3), self._pause)(self._common_listing)
        except (openai.APIError, _Garbled) as error:
            raise self._unavailable(error) from None

    def card(self, model: str) -> dict[str, Any]:
        """What the server says of `model`."""
        listing = self.listing()
        if model not in listing:
            raise BadInput(
                f"The {self.role} server at {self.url} has no model {model!r}. "
                f"{suggestion(model, listing)} Set it as {self.role}.model."
            )
        return listing[model]

    def post(self, path: str, body: dict[str, Any], read: Callable[[httpx2.Response], T]) -> T:
        """Send `body`, and `read` the response. Passing faults are retried; a 400 never is."""
        content = json.dumps(body).encode()
        try:
            return _retrying(self._attempts, self._pause)(
                lambda: _decoded(self._send(path, content), read)
            )
        except (openai.APIError, _Garbled) as error:
            status = getattr(error, "status_code", None)
            if status in (401, 402, 403, 404) or _out_of_credit(error):
                raise self._unavailable(error) from None
            reason = self._reason(error)
            if status and not _passing(error):
                message = f"The {self.role} server refused the request ({status}): {reason}"
                raise Refused(message, reason) from None
            if isinstance(error, openai.APIConnectionError):
                self.listing()  # Raises if the fault is the server's and not this request's.
            raise GaveUp(f"The {self.role} server kept failing: {reason}") from None

    def _send(self, path: str, content: bytes) -> httpx2.Response:
        """One attempt. Being throttled for sending too many at once does not use it up."""
        while True:
            replica = self._replicas.choose()
            with replica.slot() as waited:
                if waited:
                    self._pause(0)  # The run may have ended meanwhile.
                sent_at = time.monotonic()
                try:
                    response = self._client.post(
                        urljoin(f"{replica.url}/", path), content=content, cast_to=httpx2.Response
                    )
                except openai.APIError as error:
                    if _is_down(error):
                        replica.mark_down()
                    if not (_is_throttling(error) and replica.throttled(sent_at)):
                        raise
                    if (wait := _retry_after(error)) > MAX_RETRY_AFTER:
                        raise
                else:
                    replica.succeeded()
                    return response
            self._pause(wait or _THROTTLED_PAUSE)

    def _common_listing(self) -> dict[str, dict[str, Any]]:
        """That of the replicas that are up, which must agree."""
        listings, failure = {}, None
        for replica in self._replicas.all:
            try:
                response = self._client.get(
                    f"{replica.url}/models",
                    cast_to=httpx2.Response,
                    options={"timeout": min(self._timeout, _LISTING_TIMEOUT)},
                )
                listings[replica.url] = _decoded(response, _cards)
            except openai.APIError as error:
                if not _is_down(failure := error):
                    raise
                replica.mark_down()
        if failure and not listings:
            raise failure
        (first, listing), *others = listings.items()
        for url, other in others:
            if other.keys() != listing.keys():
                raise BadInput(
                    f"{url} serves {', '.join(other)}, and {first} serves {', '.join(listing)}. "
                    f"Every one of {self.role}.replicas must serve the same."
                )
        return listing

    def _unavailable(self, error: Exception) -> Unavailable:
        match getattr(error, "status_code", None):
            case 401 | 403:
                advice = f"Put a valid key in the environment variable {self._key.variable}."
            case 404:
                advice = f"Check {self.role}.model, and that {self.role}.url ends in /v1."
            case _:
                advice = f"Check {self.role}.url and that the server is up, then run this again."
        reason = self._reason(error).rstrip(".")
        return Unavailable(f"Cannot use the {self.role} server at {self.url}: {reason}. {advice}")

    def _reason(self, error: Exception) -> str:
        body = getattr(error, "body", None)
        reason = str(body.get("message", body) if isinstance(body, dict) else error)
        if isinstance(error, openai.APIConnectionError):
            reason = str(error.__cause__ or error)
        return self._key.hidden_in(reason)


def _cards(response: httpx2.Response) -> dict[str, dict[str, Any]]:
    return {card["id"]: card for card in response.json()["data"]}


def _decoded(response: httpx2.Response, read: Callable[[httpx2.Response], T]) -> T:
    try:
        return read(response)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _Garbled("its reply is not in the shape of OpenAI's API") from error


def _retrying(attempts: int, pause: Pause) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: _passing(error) and _retry_after(error) <= MAX_RETRY_AFTER
        ),
        wait=lambda state: (
            _retry_after(state.outcome and state.outcome.exception()) or _backoff(state)
        ),
        stop=tenacity.stop_after_attempt(attempts),
        sleep=pause,
        reraise=True,
    )


def _passing(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        passing = error.status_code in (408, 409, 429) or error.status_code >= 500
        return passing and not _out_of_credit(error)
    return isinstance(error, openai.APIConnectionError | _Garbled)


def _is_down(error: openai.APIError) -> bool:
    status = getattr(error, "status_code", None)
    return isinstance(error, openai.APIConnectionError) or status in (502, 503, 504)


def _is_throttling(error: openai.APIError) -> bool:
    return isinstance(error, openai.RateLimitError) and not _out_of_credit(error)


def _out_of_credit(error: BaseException) -> bool:
    return getattr(error, "code", None) == "insufficient_quota"


def _retry_after(error: object) -> float:
    """The seconds that the server asks for, as a number or as a date. 0 if it does not ask."""
    if not isinstance(error, openai.APIStatusError):
        return 0.0
    value = error.response.headers.get("retry-after", "")
    try:
        if value[:1].isdigit():
            return float(value)
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0.0)
    except ValueError:
        return 0.0
