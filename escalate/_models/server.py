"""HTTP to an OpenAI-compatible server: keys, retries, and errors in the user's terms."""

import os
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import openai
import tenacity

from escalate._errors import BadInput, GaveUp, RequestFailed, Unavailable, suggestion

T = TypeVar("T")
Pause = Callable[[float], None]
"""Waits between attempts. It may raise, to call the request off."""

MAX_RETRY_AFTER = 900.0
_LISTING_TIMEOUT = 15.0
_backoff = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.5)


class Refused(RequestFailed):
    """The server understood a request and will not serve it."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class _Garbled(Exception):
    """A reply with a good status and a body that is not what was asked for."""


class Server:
    def __init__(
        self,
        url: str,
        role: str,
        timeout: float,
        attempts: int,
        key_env: str | None = None,
        pause: Pause = time.sleep,
    ) -> None:
        self._pause = pause
        self.url = url
        self.role = role
        self.host = urlsplit(url).hostname or ""
        self._attempts = attempts
        self._key_env = key_env or f"ESCALATE_{role.upper()}_API_KEY"
        # OpenAI's key goes to OpenAI alone, unless the job asks otherwise.
        if not key_env and self._key_env not in os.environ and self.host == "api.openai.com":
            self._key_env = "OPENAI_API_KEY"
        self._key = os.environ.get(self._key_env, "").strip()
        if key_env and not self._key:
            raise BadInput(
                f"The variable that {role}.api_key_env names is not set. Export the key."
            )
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", timeout=timeout, max_retries=0
        )

    def beside(self, path: str) -> str:
        """The URL of a vLLM route that lies outside `/v1`."""
        return self.url.removesuffix("/v1") + path

    def listing(self) -> dict[str, dict[str, Any]]:
        """The models on offer, by name. A free request, and so the check that a server is up."""

        def fetch() -> dict[str, dict[str, Any]]:
            response = self._client.get(
                "/models", cast_to=httpx2.Response, options={"timeout": _LISTING_TIMEOUT}
            )
            return _decoded(response, lambda r: {card["id"]: card for card in r.json()["data"]})

        try:
            return _retrying(min(self._attempts, 3), self._pause)(fetch)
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

        def send() -> T:
            return _decoded(self._client.post(path, body=body, cast_to=httpx2.Response), read)

        try:
            return _retrying(self._attempts, self._pause)(send)
        except (openai.APIError, _Garbled) as error:
            status = getattr(error, "status_code", None)
            if status in (401, 402, 403, 404) or _out_of_credit(error):
                raise self._unavailable(error) from None
            reason = self._reason(error)
            if status and not _passing(error):
                message = f"The {self.role} server refused the request ({status}): {reason}"
                raise Refused(message, status, reason) from None
            if isinstance(error, openai.APIConnectionError):
                self.listing()  # Raises if the fault is the server's and not this request's.
            raise GaveUp(f"The {self.role} server kept failing: {reason}") from None

    def _unavailable(self, error: Exception) -> Unavailable:
        match getattr(error, "status_code", None):
            case 401 | 403:
                advice = f"Put a valid key in the environment variable {self._key_env}."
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
        return " ".join((reason.replace(self._key, "***") if self._key else reason).split())[:500]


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
