"""One chat request, from its bytes to its answer, for the proxy and the clients alike."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from escalate._base.breaker import Breaker
from escalate._chat.completion import Completion
from escalate._chat.encoding import EVENTS, encoded
from escalate._chat.messages import Body, Side
from escalate._models.faults import Fault
from escalate._models.request import for_strong, shows_signatures
from escalate._policy.decision import Decision
from escalate._policy.policy import Policy
from escalate._serving import wire
from escalate._serving.exchange import Exchange
from escalate._serving.upstream import Upstream, is_whole
from escalate._serving.wire import Answer, Refusal

ALIAS = "escalate"
_FEATURE_THREADS = 64


class Gateway:
    """It belongs to one event loop. Cancelling a request cancels its upstream calls."""

    def __init__(self, policy: Policy, weak: Upstream, strong: Upstream) -> None:
        self.policy, self.weak, self.strong = policy, weak, strong
        self.on_usage: Callable[[Side, object], None] = lambda side, usage: None
        self.on_cut: Callable[[], None] = lambda: None
        self.breaker = Breaker()
        """The strong side's."""
        self.threads = ThreadPoolExecutor(_FEATURE_THREADS, "escalate-features")

    def models(self) -> Answer:
        """A request may name any model. These are the names that say what will answer."""
        names = dict.fromkeys(filter(None, [self.weak.model, ALIAS]))
        cards = [{"id": name, "object": "model", "created": 0, "owned_by": ALIAS} for name in names]
        return Answer(200, encoded({"object": "list", "data": cards}))

    async def chat(self, content: bytes) -> Answer:
        try:
            decision, answer = await self.policy.answer(_ServedStep(self, Exchange(content)))
        except Refusal as refusal:
            return refusal.answer
        except Fault as fault:
            return Refusal.of(fault).answer
        answer.headers |= _headers(decision)
        return answer

    def close(self) -> None:
        self.threads.shutdown(wait=False)


class _ServedStep:
    def __init__(self, gateway: Gateway, exchange: Exchange) -> None:
        self._gateway, self._exchange, self.prompt = gateway, exchange, exchange.prompt

    async def ask_weak(self) -> tuple[Answer, Completion]:
        """Never streamed: the reply may yet be thrown away."""
        sent = await self._gateway.weak.request(self.prompt)
        body, completion = await self._gateway.weak.complete(sent)
        return self._whole("weak", body, sent), completion

    async def wait_for(self, slow: Callable[[], Decision]) -> Decision:
        return await asyncio.get_running_loop().run_in_executor(self._gateway.threads, slow)

    async def ask_strong(self) -> Answer:
        breaker = self._gateway.breaker
        started = breaker.admit()
        try:
            answer = await self._ask(self._gateway.strong)
        except Fault as fault:
            if not fault.is_the_request_s:
                breaker.failed(started, fault)
            raise
        breaker.succeeded()
        return answer

    async def _ask(self, strong: Upstream) -> Answer:
        sent = await strong.request(for_strong(self.prompt, self._gateway.weak.settings))
        # Calls that are written as text can only be read once they are whole.
        if not shows_signatures(self.prompt, strong.settings):
            streaming = self._exchange.streaming.items()
            sent |= {name: value for name, value in streaming if name not in strong.settings.omit}
        if not sent.get("stream"):
            return self._whole("strong", (await strong.complete(sent))[0], sent)

        # A stream is held back until it says something: until then the weak reply can stand in.
        chunks, held = strong.stream(sent), []
        async for chunk in chunks:
            if is_whole(chunk):
                await chunks.aclose()
                return self._whole("strong", chunk, sent)
            held.append(chunk)
            if any(map(_says_something, chunk["choices"])):
                break
        rest = self._relay(held, chunks, sent)
        return Answer(200, await anext(rest), media_type=EVENTS, rest=rest)

    def _whole(self, side: Side, body: Body, sent: Body) -> Answer:
        self._gateway.on_usage(side, body.get("usage"))
        return self._exchange.answer(body, sent)

    async def _relay(
        self, held: list[Body], chunks: AsyncGenerator[Body, None], sent: Body
    ) -> AsyncGenerator[bytes, None]:
        usage = None

        def passed_on(chunk: Body) -> bytes:
            nonlocal usage
            usage = chunk.get("usage") or usage
            return self._exchange.event(chunk, sent)

        try:
            async with aclosing(chunks):
                yield b"".join(map(passed_on, held))
                async for chunk in chunks:
                    yield passed_on(chunk)
        except Fault as fault:
            self._gateway.on_cut()
            yield wire.event(Refusal.of(fault).body)
        else:
            yield wire.DONE
        finally:
            self._gateway.on_usage("strong", usage)


def _says_something(choice: Body) -> bool:
    delta = choice.get("delta")
    said = isinstance(delta, dict) and any(v for k, v in delta.items() if k != "role")
    return said or bool(choice.get("finish_reason"))


def _headers(decision: Decision) -> dict[str, str]:
    told = {
        "answered-by": decision.answered_by,
        "reason": decision.reason,
        "score": decision.score,
        "tau": decision.tau,
    }
    return {f"x-escalate-{name}": str(value) for name, value in told.items() if value is not None}
