"""What a model gives back, and how it is read."""

import json
from dataclasses import dataclass
from typing import Any

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput
from escalate._chat.confidence import reported_confidence
from escalate._chat.messages import Body, Message, Prompt, as_message
from escalate._chat.options import limit_in

CHARACTERS_PER_TOKEN = 4
"""A guess, for text that no server has counted."""


@dataclass(frozen=True)
class Reply:
    """One raw sample. `token_ids` ends with the token that stopped it, which has no state."""

    message: Message
    cut_off: bool = False
    token_ids: list[int] | None = None
    confidence: list[float] | None = None
    """A summary of the log-probabilities that an endpoint sent with it."""


@dataclass(frozen=True)
class Features:
    """h(p), and one row of h(p, y) for each reply. A model in process gives two more rows."""

    prompt: Floats
    replies: Floats
    blend: Floats | None = None
    """The reply's mean state and its last token's, each summed over several middle layers."""
    confidence: Floats | None = None
    """A summary of the log-probabilities that this model gives the reply."""


@dataclass(frozen=True)
class Completion:
    """The replies to one request. `features` are there if the generation pass made them."""

    replies: list[Reply]
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_token_ids: list[int] | None = None
    model: str | None = None
    features: Features | None = None
    hidden_states: dict[str, Any] | None = None
    """As the vLLM plugin sent them."""


def read_completion(body: Body, request: Body) -> Completion:
    """An endpoint's answer to `request`. Raises if that is in another shape."""
    for choice in body["choices"] or [None]:
        match choice:
            case {"message": {"tool_calls": [*calls]}} if all(isinstance(c, dict) for c in calls):
                pass
            case {"message": dict(message)} if not message.get("tool_calls"):
                pass
            case {"finish_reason": "content_filter"} if not choice.get("message"):
                pass
            case _:
                raise ValueError("not a choice")
    return _completion(body, Prompt(request["messages"], request.get("tools")), limit_in(request))


def as_completion(result: object, prompt: Prompt) -> Completion:
    """Read reply text, an OpenAI message or a whole chat completion."""
    body = as_message(result)
    if "choices" not in body and not body.keys() & {
        "content",
        "tool_calls",
        "role",
        "function_call",
    }:
        raise BadInput(f"A reply with the keys {sorted(body)} is not an OpenAI message.")
    return _completion(body, prompt, limit_in(prompt.options or {}))


def _completion(body: Body, prompt: Prompt, max_tokens: int | None) -> Completion:
    choices = body.get("choices", [{"message": body}])
    usage = body.get("usage") or {}
    lone_length = usage.get("completion_tokens") if len(choices) == 1 else None
    replies = [_reply(choice, lone_length, max_tokens) for choice in choices]
    return Completion(
        replies,
        usage.get("prompt_tokens") or _guess_tokens([prompt.messages, prompt.tools]),
        usage.get("completion_tokens") or _guess_tokens([reply.message for reply in replies]),
        body.get("prompt_token_ids"),
        body.get("model"),
        hidden_states=body.get("hidden_states"),
    )


def _reply(choice: dict[str, Any], length: int | None, max_tokens: int | None) -> Reply:
    token_ids = choice.get("token_ids")
    length = len(token_ids) if token_ids else length
    reason = choice.get("finish_reason")
    # vLLM says `tool_calls` of a reply that was cut off after one complete call.
    hidden_cut = reason == "tool_calls" and length is not None and length == max_tokens
    # A content filter may take one choice's message. The others are paid for, and still good.
    given = choice.get("message") or {} if reason == "content_filter" else choice["message"]
    message = {key: value for key, value in given.items() if value is not None}
    cut_off = reason in ("length", "content_filter") or hidden_cut
    return Reply(message, cut_off, token_ids, reported_confidence(choice.get("logprobs")))


def _guess_tokens(value: object) -> int:
    """Where no usage is reported, a cap on tokens must still come to an end."""
    return len(json.dumps(value, default=str)) // CHARACTERS_PER_TOKEN
