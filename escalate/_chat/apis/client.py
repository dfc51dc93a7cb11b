"""One client's request: what either side is sent, and what the client gets of its reply."""

from copy import deepcopy

from escalate._chat.apis.api import Api
from escalate._chat.apis.chat.history import (
    has_reasoning,
    own_history,
    unmarked_ids,
    with_marked_ids,
)
from escalate._chat.apis.errors import FailedReply, reading, reading_reply
from escalate._chat.apis.middle import given, picked, without
from escalate._chat.apis.shapes import APIS
from escalate._chat.apis.signed import ApiName, Party, as_detail
from escalate._chat.apis.streams import DONE
from escalate._chat.history import UnusedIds, neutral
from escalate._chat.messages import Body, Prompt
from escalate._chat.options import options_in

_CARRIED = {
    *("tool_choice", "parallel_tool_calls", "response_format", "stop"),
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort"),
    *("logprobs", "top_logprobs", "verbosity", "prompt_cache_key"),
}
"""Any other field is a hint, or is meant for a vendor of the client's own API."""
_ALSO_CALLED = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}


class ClientRequest:
    def __init__(self, api: ApiName, body: Body, betas: str | None = None) -> None:
        """`betas` is the `anthropic-beta` header, without which some bodies are refused."""
        self.api: Api = APIS[api]
        self.body, self.betas = body, betas
        view = self.api.read_request(body)
        self.chat, self.lost = view.chat, view.lost
        self.is_streamed = bool(body.get("stream"))
        self.unused_ids = UnusedIds(unmarked_ids(self.chat["messages"]))

    @classmethod
    def of(cls, prompt: Prompt) -> "ClientRequest":
        shown = given(messages=prompt.messages, tools=prompt.tools or None)
        return prompt.original or cls("chat", shown | (prompt.options or {}))

    @property
    def prompt(self) -> Prompt:
        chat = self.chat
        return neutral(Prompt(chat["messages"], chat.get("tools") or None, options_in(chat), self))

    @property
    def is_plain(self) -> bool:
        """Whether `prompt` holds all of it that a Chat server is sent."""
        return self.api.name == "chat" and not any(map(has_reasoning, self.chat["messages"]))

    def headers_for(self, api: ApiName) -> dict[str, str]:
        is_for_it = self.betas and api == self.api.name == "messages"
        return {"anthropic-beta": str(self.betas)} if is_for_it else {}

    def carried(self, options: Body, api: ApiName) -> Body:
        """Those of the client's options that mean something in that API."""
        is_own = api == self.api.name
        return {name: value for name, value in options.items() if is_own or name in _CARRIED}

    def for_side(self, side: Party, options: Body | None = None, stream: bool = False) -> Body:
        """With these fields, in Chat's terms, in place of the client's own."""
        own, model = options_in(self.chat) or {}, given(model=side.model)
        options = self.carried(own, side.api) if options is None else options
        with reading():
            if side.api == self.api.name:
                sent = self._with_options(self.api.history_for(self.body, side), own, options)
                sent |= model
            elif self.lost:
                raise self.lost[0]
            else:
                history = {"messages": own_history(self.chat["messages"], side, is_native=False)}
                shown = picked(self.chat, "model", "tools") | model | history
                sent = APIS[side.api].write_request(shown | options)
        if not stream:
            is_as_asked = side.role == "strong" and sent.get("stream") is False
            return sent if is_as_asked else without(sent, ["stream", "stream_options"])
        if side.api == "chat":
            sent["stream_options"] = (sent.get("stream_options") or {}) | {"include_usage": True}
        return sent | {"stream": True}

    def reply_from(self, side: Party, reply: Body) -> Body:
        """A side's whole reply, in the client's API."""
        theirs = APIS[side.api]
        completion = theirs.read_reply(reply)
        with reading_reply():
            if theirs is self.api:
                reply = self._with_unused_ids(reply) if side.api == "chat" else reply
                return self.api.marked_weak(reply) if side.role == "weak" else reply
            completion = self._with_unused_ids(completion)
            if notes := theirs.notes_of(reply):
                message = completion["choices"][0]["message"]
                details = message.get("reasoning_details") or []
                message["reasoning_details"] = [*details, as_detail(side.sealed(notes))]
                if side.role == "weak" and self.api.name == "chat":
                    message |= with_marked_ids(message)
            return self.api.write_reply(completion, self.body)

    def events_from(self, side: Party, reply: Body) -> list[Body]:
        """The same, as a whole stream."""
        with reading_reply():
            return list(filter(self.wants, self.api.events_of(self.reply_from(side, reply))))

    def wants(self, event: Body) -> bool:
        """Chat's clients trip over a chunk without choices, unless they asked for usage."""
        if self.api.name != "chat" or event == DONE or event.get("choices"):
            return True
        return bool((self.body.get("stream_options") or {}).get("include_usage"))

    def _with_options(self, body: Body, own: Body, options: Body) -> Body:
        """Only what differs is translated. A field that only this API has stays the client's."""
        dropped = own.keys() - options.keys()
        kept = without(body, [*dropped, *(_ALSO_CALLED.get(name, name) for name in dropped)])
        changed = {
            name: value
            for name, value in options.items()
            if (own[name] != value if name in own else kept.get(name) is None)
        }
        return self.api.with_options(kept, changed)

    def _with_unused_ids(self, completion: Body) -> Body:
        choices = [c | {"message": deepcopy(c.get("message"))} for c in completion["choices"]]
        for choice in choices:
            self.unused_ids.give_to(choice["message"])
        return completion | {"choices": choices}


class Relay:
    """A side's stream, as the client's."""

    def __init__(self, request: ClientRequest, side: Party) -> None:
        self._is_native = side.api == request.api.name
        if self._is_native and side.role == "weak":
            raise ValueError("Only a whole reply can be marked as the weak side's.")
        self.reader = APIS[side.api].reader()
        self.has_spoken = False
        """Until then, the events so far can be thrown away for another reply."""
        self.own_error: Body | None = None
        """The event with which the server gave up, if the client can read it as it is."""
        self._request, self._side = request, side
        self._writer = request.api.writer(request.body)
        self._events = self._seals = self._sealed_notes = 0

    def feed(self, event: Body) -> list[Body]:
        if self._is_native and isinstance(event.get("error"), dict):
            is_readable = self._side.api == "chat" or event.get("type") == "error"
            self.own_error = event if is_readable else None
        chunks = self.reader.feed(event)
        with reading_reply():
            choices = [choice for chunk in chunks for choice in chunk["choices"]]
            self.has_spoken = self.has_spoken or any(map(_says_something, choices))
            if self._is_native:
                return self._sent([] if event == DONE else [self._passed_on(event)])
            for choice in choices:
                self._request.unused_ids.give_to(choice["delta"])
            return self._sent([e for c in self._sealed(chunks) for e in self._writer.feed(c)])

    def close(self) -> list[Body]:
        """When the server has no more to say."""
        if not self.reader.ended:
            raise FailedReply("The stream ended before the reply did.", "cut_off")
        if self._is_native:
            return [DONE] if self._side.api == "chat" else []
        return self._sent(self._writer.close())

    def error(self, status: int, code: str | None, message: str) -> Body:
        """The last event of a stream that broke."""
        api = self._request.api
        return api.error_event(api.error_body(status, code, message, None), self._events)

    def _passed_on(self, event: Body) -> Body:
        if self._side.api != "chat":
            return event
        choices = [_with_own_calls(choice) for choice in event.get("choices") or []]
        for choice in choices:
            self._request.unused_ids.give_to(choice.get("delta"))
        return event | {"choices": choices}

    def _sealed(self, chunks: list[Body]) -> list[Body]:
        if not (notes := self.reader.notes[self._sealed_notes :]):
            return chunks
        if not (chunks and chunks[0]["choices"]):
            chunks = [self.reader.chunk({}), *chunks]
        delta = chunks[0]["choices"][0]["delta"]
        detail = as_detail(self._side.sealed(notes), self._seals)
        delta["reasoning_details"] = [*(delta.get("reasoning_details") or []), detail]
        self._seals, self._sealed_notes = self._seals + 1, len(self.reader.notes)
        return chunks

    def _sent(self, events: list[Body]) -> list[Body]:
        self._events += len(events)
        return list(filter(self._request.wants, events))


def _with_own_calls(choice: Body) -> Body:
    return deepcopy(choice) if (choice.get("delta") or {}).get("tool_calls") else choice


def _says_something(choice: Body) -> bool:
    said = any(value for name, value in choice["delta"].items() if name != "role")
    return said or bool(choice.get("finish_reason"))
