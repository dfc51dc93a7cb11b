"""One model's server, as the gateway calls it: once, with no retry, since an agent is waiting."""

import json
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing

from escalate._base.errors import BadInput
from escalate._chat.completion import Completion, read_completion
from escalate._chat.encoding import encoded
from escalate._chat.messages import Body, Prompt, Side
from escalate._models.faults import Fault
from escalate._models.http import Connection, Response
from escalate._models.keys import Key
from escalate._models.names import is_among
from escalate._models.request import chat_request
from escalate._models.settings import UNNAMED, ModelSettings

CONNECT_SECONDS = 3.0
_PATH = "chat/completions"


class Upstream:
    def __init__(
        self,
        side: Side,
        settings: ModelSettings,
        model: str | None,
        timeout: float,
        expected: Sequence[str],
    ) -> None:
        """Without `model`, it is the one that the server lists, or the `expected` one of many."""
        assert settings.url
        self.side, self.settings, self.model = side, settings, model
        self.card: Body | None = None
        """The model's entry in the server's list. None until the server has been reached."""
        self._expected = [name for name in expected if name != UNNAMED]
        key = Key.of(settings.url, side, settings.api_key_env)
        self.connection = Connection(settings.url, side, key, timeout, CONNECT_SECONDS)

    async def look_up(self) -> None:
        """Settle the model's name and card."""
        cards: dict[str, Body] = {}
        try:
            if self.settings.check_listing:
                cards = await self.connection.listing()
        except Fault as fault:
            if fault.kind == "unreachable" or not (self.model or self._expected):
                raise
        self.model = self.model or self._name_among(cards or self._expected[:1])
        self.card = cards.get(self.model, {"id": self.model})

    async def request(self, prompt: Prompt) -> Body:
        if self.card is None:
            try:
                await self.look_up()
            except BadInput as error:
                raise Fault(self.side, "unreachable", str(error)) from None
        return chat_request(prompt, self.settings, self.card or {}) | {"model": self.model}

    async def complete(self, request: Body) -> tuple[Body, Completion]:
        def read(response: Response) -> tuple[Body, Completion]:
            return (body := response.json()), read_completion(body, request)

        return await self.connection.post(_PATH, encoded(request), read)

    async def stream(self, request: Body) -> AsyncGenerator[Body, None]:
        """Each chunk as it comes, or the whole completion from a server that does not stream."""
        finished: dict[object, bool] = {}
        async with aclosing(self.connection.events(_PATH, encoded(request))) as events:
            async for data in events:
                if data == b"[DONE]" and finished:
                    return
                with self.connection.reading():
                    if (chunk := json.loads(data)).get("error"):
                        raise self.connection.refusal(502, chunk)
                    if is_whole(chunk):
                        read_completion(chunk, request)
                    for choice in chunk["choices"]:
                        if not finished.get(index := choice.get("index")):
                            finished[index] = bool(choice.get("finish_reason"))
                yield chunk
        if not (finished and all(finished.values())):
            raise Fault(self.side, "cut")

    def _name_among(self, listed: Collection[str]) -> str:
        names = [name for name in listed if len(listed) == 1 or is_among(name, self._expected)]
        if not names:
            raise BadInput(
                f"The {self.side} server at {self.connection.url} lists {len(listed)} models. "
                f"Name one with --{self.side}-model, or for a client, {self.side}_model."
            )
        return min(names, key=len)


def is_whole(chunk: Body) -> bool:
    return any("message" in choice for choice in chunk["choices"])
