"""OpenAI's shapes on the wire: requests, errors and event streams."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json

from escalate._chat.encoding import JSON, encoded
from escalate._chat.messages import Body
from escalate._models.faults import Fault

DONE = b"data: [DONE]\n\n"


@dataclass
class Answer:
    status: int
    content: bytes
    headers: dict[str, str] = field(default_factory=dict)
    media_type: str = JSON
    rest: AsyncGenerator[bytes, None] | None = None
    """What follows `content`, as it arrives. Whoever takes the answer must close it."""


class Refusal(Exception):
    """An error for the client."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, fault: Fault) -> "Refusal":
        """What to tell a client that no model has answered."""
        if fault.is_the_request_s:
            # Agents act on these words and codes, as when they shorten a history that is too long.
            code = fault.code or str(fault.status)
            return cls(fault.status, code, fault.reason or "Bad request.", fault.param)
        if fault.status == 429:
            return cls(429, "upstream_throttled", str(fault))
        told = {"timeout": (504, "upstream_timeout"), "unreachable": (503, "upstream_down")}
        return cls(*told.get(fault.kind, (502, "upstream_failed")), str(fault))

    @property
    def body(self) -> Body:
        kinds = {401: "authentication_error", 429: "rate_limit_error"}
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"type": kinds.get(self.status, usual), "param": self.param, "code": self.code}
        return {"error": {"message": str(self), **error}}

    @property
    def answer(self) -> Answer:
        headers = {"retry-after": "1"} if self.status in (429, 503) else {}
        return Answer(self.status, encoded(self.body), headers)


def no_such_route(method: str, path: str) -> Refusal:
    message = f"Escalate serves POST /v1/chat/completions and GET /v1/models, not {method} {path}."
    if "/responses" in path:
        message += ' With the Agents SDK, call set_default_openai_api("chat_completions").'
    return Refusal(404, "unknown_url", message)


def read_request(content: bytes) -> Body:
    """A chat request, checked only as far as routing reads it. The parser limits nesting."""
    try:
        request = from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"The body is not usable JSON: {error}.") from None
    messages = request.get("messages") if isinstance(request, dict) else None
    if not (messages and _are_objects(messages) and all("role" in m for m in messages)):
        raise _wrong("messages", "a list of at least one message, each with a role")
    if request.get("tools") is not None and not _are_objects(request["tools"]):
        raise _wrong("tools", "a list of objects")
    for name, kind, wanted in [
        ("stream", bool, "true or false"),
        ("stream_options", dict, "an object"),
        ("top_logprobs", int, "a whole number"),
    ]:
        if not isinstance(request.get(name), kind | None):
            raise _wrong(name, wanted)
    return dict(request)


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _wrong(name: str, wanted: str) -> Refusal:
    return Refusal(400, "invalid_value", f"`{name}` must be {wanted}.", name)


def event(body: Body) -> bytes:
    return b"data: " + encoded(body) + b"\n\n"


def chunks_of(completion: Body) -> Iterator[Body]:
    head = {k: v for k, v in completion.items() if k not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    for place, choice in enumerate(completion["choices"]):
        index = {"index": choice.get("index", place)}
        delta = {k: v for k, v in (choice.get("message") or {}).items() if v not in (None, [])}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
        rest = {k: v for k, v in choice.items() if k != "message"}
        # The SDK's helper counts a choice's first chunk's log-probabilities twice.
        parts = [
            {"delta": {"role": delta.pop("role", "assistant")}, "finish_reason": None},
            rest | {"delta": delta, "finish_reason": None},
            {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"},
        ]
        yield from (head | {"choices": [part | index]} for part in parts)
    if completion.get("usage"):
        yield head | {"choices": [], "usage": completion["usage"]}
