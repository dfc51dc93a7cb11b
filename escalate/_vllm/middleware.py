"""Adds hidden states to the replies of requests that ask for them."""

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from escalate._vllm import FIELD

Body = dict[str, Any]

_ROUTES = ("/v1/chat/completions", "/v1/completions")
_PAUSES = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)
"""A sample's states are set aside in the step after its last, which may not have run yet."""


class WithStates:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.endswith("/v1/models"):
            await self._amended(scope, receive, send, lambda reply: _mark(scope, reply))
        elif path.endswith(_ROUTES):
            with suppress(ClientDisconnect):
                await self._complete(scope, await Request(scope, receive).body(), receive, send)
        else:
            await self._app(scope, receive, send)

    async def _complete(self, scope: Scope, content: bytes, receive: Receive, send: Send) -> None:
        if not (asked := _asking_for_states(content)):
            return await self._app(scope, _replaying(content, receive), send)
        body, prompt_tokens = asked
        ticket = uuid.uuid4().hex
        tagged = body | {
            "kv_transfer_params": {"escalate_ticket": [ticket, prompt_tokens]},
            "return_token_ids": True,
        }

        async def add_states(reply: Body) -> None:
            lengths = [None if prompt_tokens else len(c["token_ids"]) for c in reply["choices"]]
            reply[FIELD] = {"layer": _layer(scope), **await _claim(scope, ticket, lengths)}
            for part in () if body.get("return_token_ids") else (reply, *reply["choices"]):
                part.update(dict.fromkeys(part.keys() & {"token_ids", "prompt_token_ids"}))

        receive = _replaying(json.dumps(tagged).encode(), receive)
        return await self._amended(scope, receive, send, add_states)

    async def _amended(
        self, scope: Scope, receive: Receive, send: Send, amend: Callable[[Body], Awaitable[None]]
    ) -> None:
        """Let vLLM answer, keys and errors included, and amend the answer if it is a good one."""
        messages: list[Message] = []

        async def hold(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive, hold)
        good = messages and messages[0]["status"] == 200
        if good and (reply := json.loads(b"".join(m["body"] for m in messages[1:]) or "null")):
            await amend(reply)
            await Response(json.dumps(reply), media_type="application/json")(scope, receive, send)
        else:
            for message in messages:
                await send(message)


def _asking_for_states(content: bytes) -> tuple[Body, int] | None:
    """The request, and where its reply starts if it brings one as part of its prompt."""
    if f'"{FIELD}"'.encode() not in content:
        return None
    with suppress(ValueError, RecursionError):  # vLLM has its own words for those.
        match body := json.loads(content):
            case {"stream": True} | {"use_beam_search": True} | {"prompt": [[*_] | str(), _, *_]}:
                return None
            case {"hidden_states": True}:
                return body, 0
            case {"hidden_states": {"prompt_tokens": int(prompt_tokens)}}:
                return body, prompt_tokens
    return None


async def _claim(scope: Scope, ticket: str, lengths: list[int | None]) -> Body:
    engine, arguments = scope["app"].state.engine_client, (ticket, lengths, _layer(scope) == "last")
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        try:
            states, *_ = await engine.collective_rpc("escalate_pool", args=arguments)
        except Exception as error:
            return {"error": f"vLLM could not pool the hidden states: {error}"}
        if states:
            return dict(states)
    return {"error": "vLLM kept no hidden states for this request"}


async def _mark(scope: Scope, listing: Body) -> None:
    for card in listing["data"]:
        card[FIELD] = {"layer": _layer(scope), "depth": _depth(scope)}


def _layer(scope: Scope) -> str:
    draft = scope["app"].state.vllm_config.speculative_config.draft_model_config
    [layer] = draft.hf_config.eagle_aux_hidden_state_layer_ids
    return "last" if layer == _depth(scope) else str(layer)


def _depth(scope: Scope) -> int:
    return int(scope["app"].state.vllm_config.model_config.get_total_num_hidden_layers())


def _replaying(content: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": content}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
