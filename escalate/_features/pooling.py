"""Hidden states from a vLLM pooling server, which reads the tokens that the weak server made."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from escalate._base.arrays import Floats
from escalate._base.errors import BadInput, RequestFailed, RouterMismatch, Unavailable
from escalate._chat.completion import Completion, Features
from escalate._chat.messages import Prompt
from escalate._features.backend import FeatureSpec
from escalate._features.settings import FeatureSettings
from escalate._features.tokens import ServerTokens, weights_of
from escalate._models import ModelSettings, Response, Server, server_for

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
        self._generator = server_for(weak, "weak")
        self._tokens = ServerTokens(self._generator, weak)
        self._server = Server([features.url], "features", weak.timeout, weak.attempts)
        self._wanted = features.model

    @cached_property
    def _card(self) -> dict[str, Any]:
        """The pooling server's entry for the weak model's weights, under whatever alias."""
        if self._wanted:
            return self._server.card(self._wanted)
        weights = weights_of(self._generator.card(self._weak.model))
        cards = self._server.listing().values()
        for card in cards:
            if weights_of(card) == weights:
                return card
        raise RouterMismatch(
            f"The pooling server at {self._server.url} serves {', '.join(map(weights_of, cards))}, "
            f"not the weak model {weights}. Serve that, or if they are the same weights, set "
            "features.model to the pooling server's name for them."
        )

    @cached_property
    def spec(self) -> FeatureSpec:
        model = weights_of(self._card)
        tokens = self._tokens.of_text("ready")
        try:
            self._states([tokens])
        except (RequestFailed, Unavailable) as error:
            raise Unavailable(
                f"The server at {self._server.url} gives no token states. {_HOW_TO_START}"
            ) from error
        return FeatureSpec("pooling", model, self._tokens.template(), "last")

    def read(self, prompt: Prompt, completion: Completion) -> Features:
        prompt_ids, replies = self._tokens.of(prompt, completion)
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
        def read(response: Response) -> list[Floats]:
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
        return self._server.post("../pooling", body, read)
