"""A model behind an OpenAI-compatible endpoint."""

import re
import time
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2

from escalate._chat.completion import Completion, as_completion
from escalate._chat.confidence import TOP_LOGPROBS
from escalate._chat.messages import SHAPING, Prompt
from escalate._models.server import Pause, Refused, Server
from escalate._models.settings import ModelSettings
from escalate._models.signatures import with_signatures

# These servers fill in what a request omits, and a `top_k` of 1 would make g silently 0.
# Hosted APIs refuse fields that they do not know, so nobody else is sent them.
_SERVER_FIELDS: dict[str, dict[str, Any]] = {
    "vllm": {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "return_token_ids": True},
    "llamacpp": {"top_k": 0, "min_p": 0.0},
}
_ABOUT_N = re.compile(
    r"(?<![\w\\-])n(?:_cmpl)?(?![\w-])|candidate_?count|multiple candidates", re.I
)


def chat_fields(prompt: Prompt, settings: ModelSettings) -> dict[str, Any]:
    """The fields of a request that decide its prompt."""
    shown = with_signatures(prompt) if settings.tool_format == "signatures" else prompt
    tools = {"tools": shown.tools} if shown.tools else {}
    return {"model": settings.model, "messages": shown.messages, **tools}


def length_field(url: str) -> str:
    """What the server at `url` calls the limit on a reply's tokens."""
    is_openai = (urlsplit(url).hostname or "").endswith((".openai.com", ".openai.azure.com"))
    return "max_completion_tokens" if is_openai else "max_tokens"


def server_for(settings: ModelSettings, role: str, pause: Pause = time.sleep) -> Server:
    assert settings.url
    urls = [settings.url, *settings.replicas]
    return Server(urls, role, settings.timeout, settings.attempts, settings.api_key_env, pause)


class EndpointModel:
    def __init__(self, settings: ModelSettings, role: str, pause: Pause) -> None:
        self._settings = settings
        self._server = server_for(settings, role, pause)
        self._supports_n = settings.supports_n

    @cached_property
    def _card(self) -> dict[str, Any]:
        return self._server.card(self._settings.model) if self._settings.check_listing else {}

    def check(self) -> None:
        _ = self._card

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        # The strong side keeps the job's sampling, since g needs its variety.
        is_weak = self._server.role == "weak"
        options = {k: v for k, v in (prompt.options or {}).items() if is_weak or k in SHAPING}
        temperature = options.pop("temperature", self._settings.temperature) * (not greedy)
        if n > 1 and temperature > 0 and self._supports_n:
            try:
                return self._request(prompt, temperature, seed, options | {"n": n})
            except Refused as error:
                if not _ABOUT_N.search(error.reason):
                    raise
                self._supports_n = False
        return self._request(prompt, temperature, seed, options)

    def _request(
        self, prompt: Prompt, temperature: float, seed: int, options: dict[str, Any]
    ) -> Completion:
        settings = self._settings
        body = {
            **chat_fields(prompt, settings),
            "temperature": temperature,
            "top_p": settings.top_p,
            "seed": seed,
            length_field(self._server.url): settings.max_tokens,
            **({"stop": settings.stop} if settings.stop else {}),
            **({"logprobs": True, "top_logprobs": TOP_LOGPROBS} if settings.logprobs else {}),
            **_SERVER_FIELDS.get(str(self._card.get("owned_by")), {}),
            **settings.extra_body,
            **options,
        }

        def read(response: httpx2.Response) -> Completion:
            if not (result := response.json())["choices"]:
                raise ValueError("no choices")
            return as_completion(result, prompt, settings.reply_limit)

        sent = {key: value for key, value in body.items() if key not in settings.omit}
        return self._server.post("chat/completions", sent, read)
