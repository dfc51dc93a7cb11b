"""`escalate serve`: the gateway over HTTP."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from escalate._chat.apis import APIS, ApiName
from escalate._models import close_connections
from escalate._serving.gateway import Gateway
from escalate._serving.guards import read_body, require_access
from escalate._serving.metrics import Metrics, Prices
from escalate._serving.wire import Answer, Refusal, api_at, no_such_route

_IDLE_SECONDS = 75
"""Longer than clients keep an idle connection, so that none is closed under a new request."""


def serve(app: Starlette, host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C, and then until the requests in flight are answered."""
    # uvicorn raises the signal again when it is done, which would make a clean stop look a crash.
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, lambda *_: None)
    print(f"Serving on http://{host}:{port}/v1", flush=True)
    uvicorn.run(
        app,
        host=host,
        port=port,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )


def app_for(gateway: Gateway, key: str, max_requests: int, prices: Prices) -> Starlette:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = Metrics(gateway.policy, prices)
    gateway.on_usage, gateway.on_cut = metrics.used, metrics.cut

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def models(request: Request) -> Response:
        require_access(request, key)
        return _response(gateway.models())

    async def measurements(request: Request) -> Response:
        require_access(request, key)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        gateway.close()
        await close_connections()

    steps = _Steps(gateway, metrics, key, max_requests)
    routes = [
        *(Route(f"/v1/{api.path}", steps, methods=["POST"]) for api in APIS.values()),
        Route("/v1/models", models),
        Route("/health", health),
        Route("/metrics", measurements),
    ]
    handlers = dict.fromkeys([Refusal, HTTPException, Exception], _in_the_client_s_shape)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)


class _Steps:
    def __init__(self, gateway: Gateway, metrics: Metrics, key: str, max_requests: int) -> None:
        self._gateway, self._metrics, self._key = gateway, metrics, key
        self._room = max_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._room -= 1
        try:
            require_access(request, self._key)
            if self._room < 0:
                raise Refusal(429, "overloaded", "The proxy has too many requests in flight.")
            with suppress(ClientDisconnect):
                await self._while_wanted(request, await read_body(request), send)
        except Refusal as refusal:
            self._metrics.answered(refusal.answer("chat"), 0)
            raise
        finally:
            self._room += 1

    async def _while_wanted(self, request: Request, body: bytes, send: Send) -> None:
        """Once the body is read, the only message left to receive is that the client has gone."""
        answering = asyncio.ensure_future(self._answer(request, body, send))
        gone = asyncio.ensure_future(request.receive())
        gone.add_done_callback(lambda _: answering.cancel())
        try:
            await answering
        except asyncio.CancelledError:
            if not gone.done():
                raise
        finally:
            gone.cancel()

    async def _answer(self, request: Request, body: bytes, send: Send) -> None:
        started = time.perf_counter()
        answer = await self._gateway.answer(_api_of(request), body, request.headers)
        self._metrics.answered(answer, time.perf_counter() - started)
        if not answer.rest:
            return await _response(answer)(request.scope, _nothing, send)
        async with aclosing(answer.rest):
            response = StreamingResponse(_all_of(answer), 200, answer.headers, answer.media_type)
            return await response.stream_response(send)


async def _all_of(answer: Answer) -> AsyncIterator[bytes]:
    assert answer.rest
    yield answer.content
    async for piece in answer.rest:
        yield piece


async def _nothing() -> dict[str, object]:
    return {}


def _response(answer: Answer) -> Response:
    return Response(answer.content, answer.status, answer.headers, answer.media_type)


async def _in_the_client_s_shape(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            refusal = error
        case HTTPException():
            refusal = no_such_route(request.method, request.url.path)
            refusal.status = error.status_code
        case _:
            refusal = Refusal(500, "internal_error", "Escalate failed. Its log says how.")
    return _response(refusal.answer(_api_of(request)))


def _api_of(request: Request) -> ApiName:
    is_anthropic = "anthropic-version" in request.headers
    return api_at(request.scope["path"]) or ("messages" if is_anthropic else "chat")
