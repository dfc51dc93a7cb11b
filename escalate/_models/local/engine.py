"""Continuous batching: requests from any thread join and leave one running batch."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import torch

from escalate._base.errors import RequestFailed
from escalate._models.local.attention import Segment, TreeCache
from escalate._models.local.prefixes import PrefixCache
from escalate._models.local.request import Request, Token

TOKENS_PER_REQUEST = 512
"""How much of a long prompt one pass reads. It bounds the memory for attention."""
PREDICTIONS_AT_ONCE = 128
"""It bounds the memory for logits."""

# All models take turns on one thread. Side by side, their thread pools would fight for the cores.
_turns: SimpleQueue[Callable[[], None]] = SimpleQueue()


def _take_turns() -> None:
    while True:
        _turns.get()()


# Not an executor, which takes no more work at exit, while a collector may still be finishing.
threading.Thread(target=_take_turns, name="escalate-model", daemon=True).start()


class Engine:
    def __init__(self, model: Any, blocks: torch.nn.ModuleList, batch_size: int) -> None:
        self._model = model
        self._blocks = blocks
        self._batch_size = batch_size
        self._prefixes = PrefixCache()
        self._waiting: deque[Request] = deque()
        self._running: dict[Request, TreeCache] = {}
        self._lock = threading.Lock()
        self._scheduled = False

    def run(self, request: Request) -> None:
        """Wait until the request's replies and states are filled in."""
        with self._lock:
            self._waiting.append(request)
            if not self._scheduled:
                _turns.put(self._turn)
                self._scheduled = True
        request.done.result()

    def _turn(self) -> None:
        try:
            with torch.inference_mode():
                self._admit()
                self._step()
        except Exception as error:
            for request in self._running:
                request.done.set_exception(RequestFailed(f"The model failed in process: {error}"))
            self._running.clear()
        with self._lock:
            self._scheduled = bool(self._waiting or self._running)
            if self._scheduled:
                _turns.put(self._turn)

    def _admit(self) -> None:
        # One prompt is read at a time, so that the next can share its prefix.
        if not self._waiting or any(request.reading_prompt for request in self._running):
            return
        rows = sum(min(len(r.pending), len(r.branches)) for r in self._running)
        if rows and rows + len(self._waiting[0].branches) > self._batch_size:
            return
        request = self._waiting.popleft()
        # The last token is always read again, for its state and logits.
        prefix = self._prefixes.longest(request.prompt[:-1])
        self._running[request] = TreeCache(
            len(self._blocks), len(request.branches), self._model.device, prefix
        )
        request.begin(0 if prefix is None else prefix.shape[3])

    def _step(self) -> None:
        batch: list[tuple[Request, Token]] = []
        segments = []
        for request, cache in self._running.items():
            count = min(len(request.pending), TOKENS_PER_REQUEST)
            tokens = [request.pending.popleft() for _ in range(count)]
            cache.advance(tokens)
            segments.append(Segment(cache, slice(len(batch), len(batch) + count)))
            batch += [(request, token) for token in tokens]
        states = self._forward([token for _, token in batch], segments)

        rows = [row for row, (request, token) in enumerate(batch) if request.offset(token) >= 0]
        wanted = {
            layers: torch.stack([states[layer] for layer in layers], dim=1).float().cpu()
            for layers in {request.layers for request in self._running} - {()}
        }
        for row in rows:
            request, token = batch[row]
            if request.layers:
                request.note_state(token, wanted[request.layers][row])
            if request.offset(token) == 0:
                self._prefixes.keep(request.prompt, [], self._running[request].first_branch())
        for start in range(0, len(rows), PREDICTIONS_AT_ONCE):
            chunk = rows[start : start + PREDICTIONS_AT_ONCE]
            self._predict([batch[row] for row in chunk], states[len(self._blocks)][chunk])
        for request in [request for request in self._running if not request.pending]:
            states_kept = self._running.pop(request).first_branch()
            self._prefixes.keep(request.prompt, request.branches[0].ids[:-1], states_kept)
            request.done.set_result(None)

    def _predict(self, batch: list[tuple[Request, Token]], states: torch.Tensor) -> None:
        logprobs = self._model.get_output_embeddings()(states).float().log_softmax(dim=1)
        # The floor keeps exp clear of subnormal numbers, which are many times slower.
        entropies = -logprobs.clamp(min=-60).exp_().mul_(logprobs).sum(dim=1)
        for (request, token), row, entropy in zip(batch, logprobs, entropies.tolist(), strict=True):
            request.note_prediction(token, row, entropy)

    def _forward(self, tokens: list[Token], segments: list[Segment]) -> dict[int, torch.Tensor]:
        """The states after each wanted layer. The last layer's come after the final norm."""
        states: dict[int, torch.Tensor] = {}

        def capture(layer: int) -> Any:
            def hook(module: Any, inputs: Any, output: Any) -> None:
                states[layer] = (output[0] if isinstance(output, tuple) else output)[0]

            return self._blocks[layer - 1].register_forward_hook(hook)

        pairs = [(token.id, token.position) for token in tokens]
        ids, positions = torch.tensor(pairs, device=self._model.device).T
        hooks = list(map(capture, {layer for r in self._running for layer in r.layers}))
        try:
            output = self._model.base_model(
                input_ids=ids[None],
                position_ids=positions[None],
                use_cache=False,
                segments=segments,
            )
        finally:
            for hook in hooks:
                hook.remove()
        return states | {len(self._blocks): output.last_hidden_state[0]}
