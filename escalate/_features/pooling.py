"""Hidden states from a vLLM pooling server, which reads the tokens that the weak server made."""

import json
from functools import cached_property
from typing import Any

import httpx2
import numpy as np

from escalate._completion import Completion, Features, FeatureSpec, Floats, Reply
from escalate._errors import BadInput, RequestFailed, RouterMismatch, Unavailable
from escalate._messages import Prompt
from escalate._models.endpoint import chat_fields, server_for
from escalate._models.server import Server
from escalate._settings import FeatureSettings, ModelSettings
from escalate._templates import template_name, written_out

_HOW_TO_START = (
    "Start it with --runner pooling --convert embed "
    """--pooler-config '{"task":"token_embed","use_activation":false}'."""
)


class PoolingFeatures:
    def __init__(self, features: FeatureSettings, weak: ModelSettings) -> None:
        assert features.url
        if not weak.url:
            raise BadInput("features.url needs weak.url too: the weak server makes the tokens.")
        self._weak = weak
        # Only the server that generates knows the chat template in force.
        self._tokenizer = server_for(weak, "weak")
        self._server = Server(features.url, "features", weak.timeout, weak.attempts)
        self._wanted = features.model

    @cached_property
    def _card(self) -> dict[str, Any]:
        """The pooling server's entry for the weak model's weights, under whatever alias."""
        if self._wanted:
            return self._server.card(self._wanted)
        weights = _weights(self._tokenizer.card(self._weak.model))
        cards = self._server.listing().values()
        for card in cards:
            if _weights(card) == weights:
                return card
        raise RouterMismatch(
            f"The pooling server at {self._server.url} serves {', '.join(map(_weights, cards))}, "
            f"not the weak model {weights}. Serve that, or if they are the same weights, set "
            "features.model to the pooling server's name for them."
        )

    @cached_property
    def spec(self) -> FeatureSpec:
        model = _weights(self._card)
        tokens = self._tokenize({"prompt": "ready"})
        try:
            self._states([tokens])
        except (RequestFailed, Unavailable) as error:
            raise Unavailable(
                f"The server at {self._server.url} gives no token states. {_HOW_TO_START}"
            ) from error
        return FeatureSpec("pooling", model, template_name(self._render), "last")

    def read(self, prompt: Prompt, completion: Completion) -> Features:
        prompt_ids = completion.prompt_token_ids or self._prompt_ids(prompt)
        replies = [tuple(self._reply_ids(reply)) for reply in completion.replies]
        distinct = list(dict.fromkeys(replies))
        states = self._states([[*prompt_ids, *reply] for reply in distinct])
        last = len(prompt_ids) - 1
        means = {
            reply: rows[last + 1 :].mean(axis=0, dtype=np.float32) if reply else rows[last]
            for reply, rows in zip(distinct, states, strict=True)
        }
        return Features(
            states[0][last].astype(np.float32),
            np.array([means[reply] for reply in replies], dtype=np.float32),
        )

    def _states(self, inputs: list[list[int]]) -> list[Floats]:
        def read(response: httpx2.Response) -> list[Floats]:
            items = json.loads(response.headers["metadata"])["data"]
            return [
                np.frombuffer(response.content[item["start"] : item["end"]], "<f2").reshape(
                    len(ids), item["shape"][1]
                )
                for ids, item in zip(inputs, items, strict=True)
            ]

        body = {
            "model": self._card["id"],
            "input": inputs,
            "task": "token_embed",
            "use_activation": False,
            "encoding_format": "bytes",
            "embed_dtype": "float16",
            "endianness": "little",
        }
        return self._server.post(self._server.beside("/pooling"), body, read)

    def _prompt_ids(self, prompt: Prompt) -> list[int]:
        options = self._weak.extra_body.get("chat_template_kwargs")
        fields = chat_fields(prompt, self._weak) | {"chat_template_kwargs": options}
        return self._tokenize(fields | {"add_generation_prompt": True})

    def _reply_ids(self, reply: Reply) -> list[int]:
        if reply.token_ids:
            return reply.token_ids[:-1]
        text = written_out(reply.message)
        ids = self._tokenize({"prompt": text, "add_special_tokens": False}) if text else []
        return ids[:-1] if reply.cut_off else ids

    def _tokenize(self, fields: dict[str, Any]) -> list[int]:
        body = {"model": self._weak.model} | fields
        url = self._tokenizer.beside("/tokenize")
        return self._tokenizer.post(url, body, lambda response: list(response.json()["tokens"]))

    def _render(self, prompt: Prompt) -> str:
        body = {"model": self._weak.model, "tokens": self._prompt_ids(prompt)}
        url = self._tokenizer.beside("/detokenize")
        return self._tokenizer.post(url, body, lambda response: str(response.json()["prompt"]))


def _weights(card: dict[str, Any]) -> str:
    return str(card.get("root") or card["id"])
