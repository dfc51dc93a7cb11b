"""One model's server, as the gateway calls it: once, with no retry, since an agent is waiting."""

import asyncio
import json
import urllib.request
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from urllib.parse import urlsplit

import aiohttp

from escalate._base.errors import BadInput, EscalateError, RequestFailed, Unavailable
from escalate._models.keys import Key
from escalate._models.server import Server
from escalate._policy.judge import is_among
from escalate._serving.wire import EVENTS, JSON, Body, Refusal, encoded

CONNECT_SECONDS = 3.0
_IDLE_SECONDS = 4.0
"""vLLM closes an idle connection after 5, and a request sent just then would be lost."""
_MAX_LINE = 2**22
_OF_THE_REQUEST = (400, 413, 422)


class UpstreamFault(RequestFailed):
    """`refusal` is what to tell a client that no other model answers."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(str(refusal))
        self.refusal = refusal

    @property
    def is_the_request_s(self) -> bool:
        return self.refusal.status in _OF_THE_REQUEST


class Upstream:
    def __init__(
        self,
        url: str,
        role: Literal["weak", "strong"],
        model: str | None,
        timeout: float,
        expected: Sequence[str] = (),
    ) -> None:
        """Without `model`, it is the one that the server lists, or the `expected` one of many."""
        self.url, self.role, self.model = url, role, model
        self._expected = list(expected)
        self._timeout = timeout
        self._key = Key.of(url, role)
        self._session: aiohttp.ClientSession | None = None
        self._looking_up: asyncio.Future[Body] | None = None

    def look_up(self) -> Body:
        """The model's entry in the server's list, which also settles its name. It blocks."""
        try:
            cards = Server([self.url], self.role, CONNECT_SECONDS, attempts=1).listing()
        except Unavailable:
            if not self.model:
                raise
            cards = {}
        if not self.model:
            names = [n for n in cards if len(cards) == 1 or is_among(n, self._expected)]
            if not names:
                raise BadInput(
                    f"The {self.role} server at {self.url} lists {len(cards)} models. Name one "
                    f"with --{self.role}-model, or for a client, {self.role}_model."
                )
            self.model = min(names, key=len)
        return cards.get(self.model, {"id": self.model})

    async def complete(self, request: Body) -> Body:
        async with await self._post(request) as response:
            return await self._whole(response)

    async def stream(self, request: Body) -> AsyncGenerator[Body, None]:
        """Each chunk as it comes, or the whole completion from a server that does not stream."""
        async with await self._post(request) as response:
            if response.content_type != EVENTS:
                yield await self._whole(response)
                return
            finished: dict[object, bool] = {}
            with self._faults():
                async for line in response.content:
                    if not line.startswith(b"data:"):
                        continue
                    if (data := line[5:].strip()) == b"[DONE]" and finished:
                        return
                    if (chunk := json.loads(data)).get("error"):
                        raise self._refused(502, chunk)
                    for choice in chunk["choices"]:
                        if not finished.get(index := choice.get("index")):
                            finished[index] = bool(choice.get("finish_reason"))
                    yield chunk
            if not (finished and all(finished.values())):
                raise self._fault(502, "upstream_failed", "cut its reply off")

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _post(self, request: Body) -> aiohttp.ClientResponse:
        if not self.model:
            await self._look_up_together()
        content = encoded(request | {"model": self.model})
        self._session = self._session or self._new_session()
        with self._faults():
            return await self._session.post(
                f"{self.url}/chat/completions", data=content, allow_redirects=False
            )

    async def _look_up_together(self) -> None:
        if not self._looking_up or self._looking_up.done():
            self._looking_up = asyncio.ensure_future(asyncio.to_thread(self.look_up))
        try:
            await asyncio.shield(self._looking_up)
        except EscalateError as error:
            raise UpstreamFault(Refusal(503, "upstream_down", str(error))) from None

    def _new_session(self) -> aiohttp.ClientSession:
        parts = urlsplit(self.url)
        is_direct = urllib.request.proxy_bypass(parts.netloc)
        key = {"authorization": f"Bearer {self._key.value}"} if self._key.value else {}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self._timeout),
            headers={"content-type": JSON, **key},
            cookie_jar=aiohttp.DummyCookieJar(),
            # Looked up once: `trust_env` would read files for every request.
            proxy=None if is_direct else urllib.request.getproxies().get(parts.scheme),
            read_bufsize=_MAX_LINE,
        )

    async def _whole(self, response: aiohttp.ClientResponse) -> Body:
        with self._faults():
            content = await response.read()
            if response.status != 200:
                is_json = response.content_type == JSON
                raise self._refused(response.status, json.loads(content) if is_json else {})
            completion: Body = json.loads(content)
            _require_choices(completion["choices"])
            return completion

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise self._fault(504, "upstream_timeout", "did not answer in time") from None
        except aiohttp.ClientConnectorError:
            raise self._fault(503, "upstream_down", "cannot be reached") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise self._fault(502, "upstream_failed", "cut its reply off") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._fault(502, "upstream_failed", "did not answer in OpenAI's shape") from None

    def _refused(self, status: int, body: Any) -> UpstreamFault:
        error = body.get("error", body) if isinstance(body, dict) else body
        details = error if isinstance(error, dict) else {"message": error}
        reason = self._key.hidden_in(str(details.get("message") or details.get("detail") or ""))
        if status in _OF_THE_REQUEST:
            # Agents act on these words and codes, as when they shorten a history that is too long.
            code, param = str(details.get("code") or status), details.get("param")
            return UpstreamFault(Refusal(status, code, reason or "Bad request.", param))
        if status in (401, 403):
            reason = f"put a valid key in {self._key.variable}"
        if status == 429:
            return self._fault(429, "upstream_throttled", f"is throttling: {reason}")
        return self._fault(502, "upstream_failed", f"failed ({status}): {reason}")

    def _fault(self, status: int, code: str, what: str) -> UpstreamFault:
        return UpstreamFault(Refusal(status, code, f"The {self.role} server {what.rstrip('.: ')}."))


def _require_choices(choices: Any) -> None:
    for choice in choices or [None]:
        match choice:
            case {"message": {"tool_calls": [*calls]}} if all(isinstance(c, dict) for c in calls):
                pass
            case {"message": dict(message)} if not message.get("tool_calls"):
                pass
            case {"finish_reason": "content_filter"} if not choice.get("message"):
                pass
            case _:
                raise ValueError("not a choice")
