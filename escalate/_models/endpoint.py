"""A model behind an OpenAI-compatible endpoint."""

import re
import time
from functools import cached_property

from escalate._chat.completion import Completion, read_completion
from escalate._chat.messages import Body, Prompt
from escalate._models.request import chat_request
from escalate._models.server import Pause, Refused, Server
from escalate._models.settings import ModelSettings

_ABOUT_N = re.compile(
    r"(?<![\w\\-])n(?:_cmpl)?(?![\w-])|candidate_?count|multiple candidates", re.I
)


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
    def _card(self) -> Body:
        return self._server.card(self._settings.model) if self._settings.check_listing else {}

    def check(self) -> None:
        _ = self._card

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        prompt = prompt.asking(seed=seed, **{"temperature": 0} if greedy else {})
        temperature = (prompt.options or {}).get("temperature", self._settings.temperature)
        if n > 1 and temperature != 0 and self._supports_n:
            try:
                return self._request(prompt.asking(n=n))
            except Refused as error:
                if not _ABOUT_N.search(str(error)):
                    raise
                self._supports_n = False
        return self._request(prompt)

    def _request(self, prompt: Prompt) -> Completion:
        request = chat_request(prompt, self._settings, self._card)
        return self._server.post(
            "chat/completions", request, lambda response: read_completion(response.json(), request)
        )
