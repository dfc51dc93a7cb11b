"""One client's request, and what that client gets of a model's reply."""

from escalate._chat.encoding import EVENTS, encoded
from escalate._chat.history import UnusedIds, neutral
from escalate._chat.messages import Body, Prompt
from escalate._chat.options import options_in
from escalate._models.signatures import with_tool_calls
from escalate._serving import wire
from escalate._serving.wire import Answer
from escalate._vllm import FIELD

_FOR_THE_ROUTER = {
    FIELD: (FIELD,),
    "return_token_ids": ("token_ids", "prompt_token_ids"),
    "logprobs": ("logprobs",),
}
"""What each of these request fields adds to a reply."""


class Exchange:
    def __init__(self, content: bytes) -> None:
        self._request = request = wire.read_request(content)
        self._ids = UnusedIds(request["messages"])
        tools = request.get("tools") or None
        self.prompt = neutral(Prompt(request["messages"], tools, options_in(request)))
        self.is_streamed = bool(request.get("stream"))
        self._stream_options = request.get("stream_options") or {}

    @property
    def streaming(self) -> Body:
        """The fields that ask a server for the form that the client wants."""
        if not self.is_streamed:
            return {"stream": False} if "stream" in self._request else {}
        return {"stream": True, "stream_options": self._stream_options | {"include_usage": True}}

    def answer(self, completion: Body, sent: Body) -> Answer:
        """The whole completion that `sent` got, in the form that the client asked for."""
        was_shown_signatures = self.prompt.tools and "tools" not in sent
        if was_shown_signatures and self._request.get("tool_choice") != "none":
            for choice in completion["choices"]:
                self._restore_calls(choice)
        if self.is_streamed:
            events = b"".join(self.event(chunk, sent) for chunk in wire.chunks_of(completion))
            return Answer(200, events + wire.DONE, media_type=EVENTS)
        return Answer(200, encoded(self._as_asked(completion, sent)))

    def event(self, chunk: Body, sent: Body) -> bytes:
        wanted = chunk["choices"] or self._stream_options.get("include_usage")
        return wire.event(self._as_asked(chunk, sent)) if wanted else b""

    def _restore_calls(self, choice: Body) -> None:
        if choice.get("message") and choice.get("finish_reason") != "length":
            choice["message"] = with_tool_calls(choice["message"], self.prompt.tools or [])
            if choice["message"].get("tool_calls"):
                choice["finish_reason"] = "tool_calls"

    def _as_asked(self, reply: Body, sent: Body) -> Body:
        """With call ids that are new to the client, and without what only the router asked for."""
        unasked = {
            name
            for field, names in _FOR_THE_ROUTER.items()
            if sent.get(field) and not self._request.get(field)
            for name in names
        }
        top = self._request.get("top_logprobs") or 0
        for part in (reply, *reply["choices"]):
            for name in unasked & part.keys():
                del part[name]
            self._ids.give_to(part.get("message") or part.get("delta"))
            if sent.get("top_logprobs", top) != top and isinstance(part.get("logprobs"), dict):
                for token in part["logprobs"].get("content") or ():
                    token["top_logprobs"] = (token.get("top_logprobs") or [])[:top]
        return reply
