"""One client's request: what each side is sent, and what the client gets of their replies."""

from collections.abc import Container

from escalate._chat.confidence import TOP_LOGPROBS
from escalate._chat.history import UnusedIds, neutral
from escalate._chat.messages import Prompt, options_in
from escalate._models.endpoint import length_field
from escalate._policy.judge import Judge
from escalate._serving import wire
from escalate._serving.wire import Answer, Body
from escalate._vllm import FIELD


def needs_of(judge: Judge | None) -> Body:
    """The fields that make a weak reply bring what the router reads."""
    if not judge:
        return {}
    needs: Body = {}
    if judge.header.spec.source == "plugin":
        needs[FIELD] = True
    if judge.header.spec.source == "pooling":
        needs["return_token_ids"] = True
    if "logprobs" in judge.scorer.inputs:
        needs |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
    return needs


class Exchange:
    def __init__(self, content: bytes, needs: Body) -> None:
        self._request = request = wire.read_request(content)
        self._needs = needs
        self._ids = UnusedIds(request["messages"])
        request["messages"] = neutral(request["messages"])
        self.prompt = Prompt(request["messages"], request.get("tools") or None, options_in(request))
        self.is_streamed = bool(request.get("stream"))
        self._stream_options = request.get("stream_options") or {}
        self._top_logprobs = request.get("top_logprobs") or 0

    def for_weak(self) -> Body:
        """Never streamed: the reply may yet be thrown away."""
        sent = {k: v for k, v in self._request.items() if k not in ("stream", "stream_options")}
        sent |= self._needs
        if "top_logprobs" in self._needs:
            sent["top_logprobs"] = max(TOP_LOGPROBS, self._top_logprobs)
        return sent

    def for_strong(self, url: str, omit: Container[str]) -> Body:
        sent = dict(self._request)
        if "max_tokens" in sent:
            sent[length_field(url)] = sent.pop("max_tokens")
        if self.is_streamed:
            sent["stream_options"] = self._stream_options | {"include_usage": True}
        return {key: value for key, value in sent.items() if key not in omit}

    def as_asked(self, weak: Body) -> Body:
        """The weak reply without what only the router asked for."""
        unasked = {name for name in self._needs if not self._request.get(name)}
        if "return_token_ids" in unasked:
            unasked |= {"token_ids", "prompt_token_ids"}
        for part in (weak, *weak["choices"]):
            for name in unasked & part.keys():
                del part[name]
            if "top_logprobs" in self._needs and part.get("logprobs"):
                for token in part["logprobs"].get("content") or ():
                    token["top_logprobs"] = (token.get("top_logprobs") or [])[: self._top_logprobs]
        return weak

    def answer(self, completion: Body) -> Answer:
        """A whole completion, in the form that was asked for."""
        if self.is_streamed:
            events = b"".join(map(self.event, wire.chunks_of(completion)))
            return Answer(200, events + wire.DONE, media_type=wire.EVENTS)
        for choice in completion["choices"]:
            self._ids.give_to(choice.get("message"))
        return Answer(200, wire.encoded(completion))

    def event(self, chunk: Body) -> bytes:
        for choice in chunk["choices"]:
            self._ids.give_to(choice.get("delta"))
        wanted = chunk["choices"] or self._stream_options.get("include_usage")
        return wire.event(chunk) if wanted else b""
