"""A transformers model as a model and as a feature source."""

from functools import cached_property

from jinja2 import TemplateError

from escalate._completion import Completion, Features, FeatureSpec, Reply, Source
from escalate._errors import BadInput, RequestFailed
from escalate._local.loading import load
from escalate._local.request import Request, Sampling
from escalate._messages import Prompt
from escalate._settings import Layer, ModelSettings
from escalate._signatures import with_signatures
from escalate._templates import SAMPLE, SAMPLE_TOOL, for_template, template_name, written_out


class LocalModel:
    def __init__(self, settings: ModelSettings, layer: Layer | None, source: Source) -> None:
        self._settings = settings
        self._source = source
        self._loaded = load(settings.model, settings.batch_size)
        self._tokenizer = self._loaded.tokenizer
        self._layer = None if layer is None else self._layer_number(layer)
        # Some templates, SmolLM2's among them, drop tools without a word.
        self._signatures = settings.tool_format == "signatures" or (
            SAMPLE_TOOL not in self._apply_template(SAMPLE)
        )

    def check(self) -> None:
        """Loading was the check."""

    @cached_property
    def spec(self) -> FeatureSpec:
        layer = "last" if self._layer == self._loaded.depth else str(self._layer)
        return FeatureSpec(self._source, self._settings.model, template_name(self._render), layer)

    def sample(self, prompt: Prompt, n: int, seed: int, greedy: bool = False) -> Completion:
        settings = self._settings
        prompt_ids = self._encode(self._render(prompt))
        self._require_room(len(prompt_ids) + 1)
        limit = min(settings.max_tokens, self._loaded.context - len(prompt_ids))
        sampling = Sampling(
            0.0 if greedy else settings.temperature,
            settings.top_p,
            seed,
            is_last=lambda reply: len(reply) >= limit or self._has_stopped(reply),
        )
        request = Request(prompt_ids, [[] for _ in range(n)], self._layer, sampling)
        self._loaded.engine.run(request)
        replies = [
            Reply(
                {"role": "assistant", "content": self._text(ids)}, not self._has_stopped(ids), ids
            )
            for ids in request.replies
        ]
        generated = sum(map(len, request.replies))
        return Completion(
            replies, len(prompt_ids), generated, prompt_ids, settings.model, request.features()
        )

    def read(self, prompt: Prompt, completion: Completion) -> Features:
        prompt_ids = self._encode(self._render(prompt))
        replies = [tuple(self._reply_ids(reply)) for reply in completion.replies]
        distinct = list(dict.fromkeys(replies))
        self._require_room(len(prompt_ids) + max(map(len, distinct)))
        request = Request(prompt_ids, [list(reply) for reply in distinct], self._layer)
        self._loaded.engine.run(request)
        features = request.features()
        assert features
        return Features(features.prompt, features.replies[[distinct.index(r) for r in replies]])

    def _reply_ids(self, reply: Reply) -> list[int]:
        """The sampled tokens if they are this tokenizer's, since a text can be split many ways."""
        text, ids = written_out(reply.message), reply.token_ids
        if ids and max(ids) < len(self._tokenizer) and self._text(ids) == text:
            return ids[:-1]
        return self._encode(text)[: -1 if reply.cut_off else None]

    def _render(self, prompt: Prompt) -> str:
        return self._apply_template(with_signatures(prompt) if self._signatures else prompt)

    def _apply_template(self, prompt: Prompt) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                [for_template(message) for message in prompt.messages],
                tools=prompt.tools or None,
                add_generation_prompt=True,
                tokenize=False,
                **self._settings.extra_body.get("chat_template_kwargs", {}),
            )
        except TemplateError as error:
            raise RequestFailed(
                f"{self._settings.model}'s chat template refuses: {error}"
            ) from error
        return text

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _text(self, ids: list[int]) -> str:
        text: str = self._tokenizer.decode(ids, skip_special_tokens=True)
        for stop in self._settings.stop:
            text = text.partition(stop)[0]
        return text

    def _has_stopped(self, ids: list[int]) -> bool:
        if ids[-1] in self._loaded.stop_ids:
            return True
        # A token is at least one byte, so a stop text lies within as many tokens as it has bytes.
        return any(
            stop in self._tokenizer.decode(ids[-len(stop.encode()) :])
            for stop in self._settings.stop
        )

    def _require_room(self, tokens: int) -> None:
        if tokens > self._loaded.context:
            raise RequestFailed(
                f"The prompt is over the context of {self._settings.model}: it needs {tokens:,} "
                f"tokens, of {self._loaded.context:,}. Shorten it, or use a longer context."
            )

    def _layer_number(self, layer: Layer) -> int:
        depth = self._loaded.depth
        if isinstance(layer, int) and layer > depth:
            raise BadInput(f"features.layer is {layer}, but {self._settings.model} has {depth}.")
        if isinstance(layer, float):
            return max(1, round(layer * depth))
        return depth if layer == "last" else layer
