"""One request, from its bytes to its answer, for the proxy and the clients alike."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from functools import partial

from escalate._base.breaker import Breaker
from escalate._chat.apis import DONE, ApiName, ClientRequest, Relay, Usage
from escalate._chat.completion import Completion, read_completion
from escalate._chat.encoding import EVENTS, encoded
from escalate._chat.messages import Body, Side
from escalate._chat.options import limit_in
from escalate._models import WHOLE, Fault, Headers, for_strong, shows_signatures
from escalate._policy import Decision, Policy
from escalate._serving.answers import as_asked, as_lines, whole_answer
from escalate._serving.upstream import Upstream
from escalate._serving.wire import Answer, Refusal, read_request

ALIAS = "escalate"
_FEATURE_THREADS = 64


class Gateway:
    """It belongs to one event loop. Cancelling a request cancels its upstream calls."""

    def __init__(self, policy: Policy, weak: Upstream, strong: Upstream) -> None:
        self.policy, self.weak, self.strong = policy, weak, strong
        self.on_usage: Callable[[Side, Usage], None] = lambda side, usage: None
        self.on_cut: Callable[[], None] = lambda: None
        self.breaker = Breaker()
        """The strong side's."""
        self.threads = ThreadPoolExecutor(_FEATURE_THREADS, "escalate-features")

    def models(self) -> Answer:
        """A request may name any model. These are the names that say what will answer."""
        names = dict.fromkeys(filter(None, [self.weak.model, ALIAS]))
        cards = [{"id": name, "object": "model", "created": 0, "owned_by": ALIAS} for name in names]
        return Answer(200, encoded({"object": "list", "data": cards}))

    async def answer(self, api: ApiName, content: bytes, headers: Headers) -> Answer:
        try:
            client = read_request(api, content, headers.get("anthropic-beta"))
            decision, answer = await self.policy.answer(_ServedStep(self, client))
        except Refusal as refusal:
            return refusal.answer(api)
        except Fault as fault:
            return Refusal.of(fault).answer(api)
        answer.headers |= _headers(decision)
        return answer

    def close(self) -> None:
        self.threads.shutdown(wait=False)


class _ServedStep:
    def __init__(self, gateway: Gateway, client: ClientRequest) -> None:
        self._gateway, self._client, self.prompt = gateway, client, client.prompt

    async def ask_weak(self) -> tuple[Answer, Completion]:
        """Never streamed: the reply may yet be thrown away."""
        weak = self._gateway.weak
        return await weak.ask(self.prompt, False, partial(self._whole_from, weak))

    async def wait_for(self, slow: Callable[[], Decision]) -> Decision:
        return await asyncio.get_running_loop().run_in_executor(self._gateway.threads, slow)

    async def ask_strong(self) -> Answer:
        strong, breaker = self._gateway.strong, self._gateway.breaker
        prompt = for_strong(self.prompt, self._gateway.weak.settings)
        # Calls that are written as text can only be read once they are whole.
        stream = self._client.is_streamed and not shows_signatures(prompt, strong.settings)
        started = breaker.admit()
        try:
            answer = await strong.ask(prompt, stream, partial(self._answer_from, strong))
        except Fault as fault:
            if not fault.is_the_request_s:
                breaker.failed(started, fault)
            raise
        breaker.succeeded()
        return answer

    async def _whole_from(self, upstream: Upstream, sent: Body) -> tuple[Answer, Completion]:
        return self._read(upstream, await upstream.post(sent, self._client), sent)

    def _read(self, upstream: Upstream, reply: Body, sent: Body) -> tuple[Answer, Completion]:
        with upstream.connection.reading():
            completion = read_completion(upstream.settings.api, reply, self.prompt, limit_in(sent))
            self._gateway.on_usage(upstream.side, completion.usage)
            return whole_answer(self._client, upstream.writer, reply, sent), completion

    async def _answer_from(self, strong: Upstream, sent: Body) -> Answer:
        if not sent.get("stream"):
            return (await self._whole_from(strong, sent))[0]
        # A stream is held back until it says something: until then the weak reply can stand in.
        relay, held = Relay(self._client, strong.writer.party), []
        async with AsyncExitStack() as stack:
            events = await stack.enter_async_context(aclosing(strong.events(sent, self._client)))
            async for event in events:
                if WHOLE in event:
                    return self._read(strong, event[WHOLE], sent)[0]
                with strong.connection.reading():
                    held += relay.feed(as_asked(event, sent, self._client))
                if relay.has_spoken:
                    break
            else:
                raise Fault(strong.side, "cut")
            stack.pop_all()
        rest = self._relayed(relay, held, events, sent)
        return Answer(200, await anext(rest), media_type=EVENTS, rest=rest)

    async def _relayed(
        self, relay: Relay, held: list[Body], events: AsyncGenerator[Body, None], sent: Body
    ) -> AsyncGenerator[bytes, None]:
        client, connection = self._client, self._gateway.strong.connection
        try:
            async with aclosing(events):
                yield as_lines(client, held)
                with connection.reading():
                    async for event in events:
                        yield as_lines(client, relay.feed(as_asked(event, sent, client)))
                        if event == DONE:
                            break
                    yield as_lines(client, relay.close())
        except Fault as fault:
            self._gateway.on_cut()
            refusal = Refusal.of(fault)
            own = None if connection.key.is_in(relay.own_error) else relay.own_error
            yield as_lines(client, [own or relay.error(refusal.status, refusal.code, str(refusal))])
        finally:
            self._gateway.on_usage("strong", Usage.of(relay.reader.usage))


def _headers(decision: Decision) -> dict[str, str]:
    told = {
        "answered-by": decision.answered_by,
        "reason": decision.reason,
        "score": decision.score,
        "tau": decision.tau,
    }
    return {f"x-escalate-{name}": str(value) for name, value in told.items() if value is not None}
