"""One chat request, from its bytes to its answer."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from escalate._base.breaker import Breaker
from escalate._base.errors import RequestFailed
from escalate._chat.completion import as_completion
from escalate._chat.messages import Prompt
from escalate._policy.decision import Decider, Decision, strong_failed
from escalate._serving import wire
from escalate._serving.exchange import Exchange, needs_of
from escalate._serving.settings import Routing
from escalate._serving.upstream import Upstream, UpstreamFault
from escalate._serving.wire import Answer, Body, Refusal

ALIAS = "escalate"
_FEATURE_THREADS = 64


class Gateway:
    """It belongs to one event loop. Cancelling a request cancels its upstream calls."""

    def __init__(self, decider: Decider, weak: Upstream, strong: Upstream, routing: Routing):
        self.decider = decider
        self.on_usage: Callable[[str, object], None] = lambda side, usage: None
        self.on_cut: Callable[[], None] = lambda: None
        self._weak, self._strong, self._routing = weak, strong, routing
        self._needs = needs_of(decider.judge)
        self._breaker = Breaker()
        self._threads = ThreadPoolExecutor(_FEATURE_THREADS, "escalate-features")

    def models(self) -> Answer:
        """A request may name any model. These are the names that say what will answer."""
        names = dict.fromkeys(filter(None, [self._weak.model, ALIAS]))
        cards = [{"id": name, "object": "model", "created": 0, "owned_by": ALIAS} for name in names]
        return Answer(200, wire.encoded({"object": "list", "data": cards}))

    async def chat(self, content: bytes) -> Answer:
        try:
            exchange = Exchange(content, self._needs)
            decision, answer = await self._route(exchange)
        except Refusal as refusal:
            return refusal.answer
        self.decider.announce(exchange.prompt, decision)
        answer.headers |= _headers(decision)
        return answer

    async def close(self) -> None:
        await self._weak.close()
        await self._strong.close()
        self._threads.shutdown(wait=False)

    async def _route(self, exchange: Exchange) -> tuple[Decision, Answer]:
        try:
            weak = await self._weak.complete(exchange.for_weak())
        except UpstreamFault as fault:
            return await self._without_weak(exchange, fault)
        self.on_usage("weak", weak.get("usage"))
        decision = await self._decide(exchange.prompt, weak)
        if decision.answered_by == "strong":
            try:
                return decision, await self._ask_strong(exchange)
            except RequestFailed as error:
                decision = strong_failed(decision, error)
        return decision, exchange.answer(exchange.as_asked(weak))

    async def _decide(self, prompt: Prompt, weak: Body) -> Decision:
        try:
            completion = as_completion(weak, prompt)
            if not self.decider.judge or self.decider.judge.has_features(completion):
                return self.decider.decide(prompt, completion)
            in_thread = asyncio.get_running_loop().run_in_executor
            return await in_thread(self._threads, self.decider.decide, prompt, completion)
        except Exception as error:  # Such as another model behind the URL. The reply is still good.
            return self.decider.keep_unscored("features_failed", error)

    async def _without_weak(
        self, exchange: Exchange, fault: UpstreamFault
    ) -> tuple[Decision, Answer]:
        refusal, pacer = fault.refusal, self.decider.pacer
        if fault.is_the_request_s:
            raise refusal
        if not (self._routing.uncapped_fallback or pacer.take_unscored()):
            why = "The budget leaves no room for the strong model to answer instead."
            raise Refusal(refusal.status, refusal.code, f"{fault} {why}")
        try:
            answer = await self._ask_strong(exchange)
        except RequestFailed as error:
            raise Refusal(refusal.status, refusal.code, f"{fault} {error}") from None
        return Decision(None, pacer.tau, "strong", "weak_failed", fault), answer

    async def _ask_strong(self, exchange: Exchange) -> Answer:
        started = self._breaker.admit()
        sent = exchange.for_strong(self._strong.url, self._routing.strong_omit)
        try:
            if exchange.is_streamed:
                answer = await self._begin_stream(exchange, self._strong.stream(sent))
            else:
                answer = self._whole(exchange, await self._strong.complete(sent))
        except UpstreamFault as fault:
            if not fault.is_the_request_s:
                self._breaker.failed(started, fault)
            raise
        self._breaker.succeeded()
        return answer

    def _whole(self, exchange: Exchange, strong: Body) -> Answer:
        self.on_usage("strong", strong.get("usage"))
        return exchange.answer(strong)

    async def _begin_stream(self, exchange: Exchange, chunks: AsyncGenerator[Body, None]) -> Answer:
        """Held back until it says something, since until then the weak reply can stand in."""
        held = []
        async for chunk in chunks:
            if any("message" in choice for choice in chunk["choices"]):
                await chunks.aclose()
                return self._whole(exchange, chunk)
            held.append(chunk)
            if any(map(_says_something, chunk["choices"])):
                break
        rest = self._relay(exchange, held, chunks)
        return Answer(200, await anext(rest), media_type=wire.EVENTS, rest=rest)

    async def _relay(
        self, exchange: Exchange, held: list[Body], chunks: AsyncGenerator[Body, None]
    ) -> AsyncGenerator[bytes, None]:
        usage = None

        def passed_on(chunk: Body) -> bytes:
            nonlocal usage
            usage = chunk.get("usage") or usage
            return exchange.event(chunk)

        try:
            async with aclosing(chunks):
                yield b"".join(map(passed_on, held))
                async for chunk in chunks:
                    yield passed_on(chunk)
        except UpstreamFault as fault:
            self.on_cut()
            yield wire.event(fault.refusal.body)
        else:
            yield wire.DONE
        finally:
            self.on_usage("strong", usage)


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
