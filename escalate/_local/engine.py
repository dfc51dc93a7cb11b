"""Continuous batching: requests from any thread join and leave one running batch."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch

from escalate._errors import RequestFailed
from escalate._local.attention import Segment, TreeCache
from escalate._local.prefixes import PrefixCache
from escalate._local.request import Request, Token

TOKENS_PER_REQUEST = 512
"""How much of a long prompt one pass reads. It bounds the memory for attention."""

# All models take turns on one thread. Side by side, their thread pools would fight for the cores.
_worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="escalate-model")


class _DeepEnough(Exception):
    """Ends a forward pass at the last layer that anyone wants."""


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
                _worker.submit(self._turn)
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
                _worker.submit(self._turn)

    def _admit(self) -> None:
        # One prompt is read at a time, so that the next can share its prefix.
        if not self._waiting or any(request.reading_prompt for request in self._running):
            return
        rows = sum(min(len(r.pending), len(r.replies)) for r in self._running)
        if rows and rows + len(self._waiting[0].replies) > self._batch_size:
            return
        request = self._waiting.popleft()
        depth = request.layer if request.layer and not request.sampling else len(self._blocks)
        # The last token is always read again, for its state and logits.
        prefix = self._prefixes.longest(request.prompt[:-1], depth)
        self._running[request] = TreeCache(depth, self._model.device, prefix)
        request.begin(0 if prefix is None else prefix.shape[3])

    def _step(self) -> None:
        batch: list[tuple[Request, Token]] = []
        segments = []
        for request, cache in self._running.items():
            count = min(len(request.pending), TOKENS_PER_REQUEST)
            segments.append(Segment(cache, slice(len(batch), len(batch) + count)))
            batch += [(request, request.pending.popleft()) for _ in range(count)]
        ids, positions, branches = torch.tensor(
            [token for _, token in batch], device=self._model.device
        ).T
        for segment in segments:
            segment.cache.advance(positions[segment.span], branches[segment.span])
        states = self._forward(ids, positions, segments)

        wanted = {r.layer: states[r.layer].float().cpu() for r in self._running if r.layer}
        for row, (request, token) in enumerate(batch):
            if request.layer:
                request.note_state(token, wanted[request.layer][row])
            if request.ends_prompt(token) and (kept := self._running[request].states) is not None:
                self._prefixes.keep(request.prompt, kept)
        if rows := [row for row, (r, token) in enumerate(batch) if r.continued_by(token)]:
            head = self._model.get_output_embeddings()
            for row, logits in zip(rows, head(states[len(self._blocks)][rows]), strict=True):
                request, token = batch[row]
                for branch in request.continued_by(token):
                    request.extend(branch, logits)
        for request in [request for request in self._running if not request.pending]:
            del self._running[request]
            request.done.set_result(None)

    def _forward(
        self, ids: torch.Tensor, positions: torch.Tensor, segments: list[Segment]
    ) -> dict[int, torch.Tensor]:
        """The states after each wanted layer. The last layer's come after the final norm."""
        states: dict[int, torch.Tensor] = {}
        depth = max(segment.cache.depth for segment in segments)

        def capture(layer: int) -> Any:
            def hook(module: Any, inputs: Any, output: Any) -> None:
                states[layer] = (output[0] if isinstance(output, tuple) else output)[0]
                if layer == depth:
                    raise _DeepEnough

            return self._blocks[layer - 1].register_forward_hook(hook)

        inner = {r.layer for r in self._running if r.layer and r.layer < len(self._blocks)}
        hooks = [capture(layer) for layer in inner]
        try:
            with suppress(_DeepEnough):
                output = self._model.base_model(
                    input_ids=ids[None],
                    position_ids=positions[None],
                    use_cache=False,
                    segments=segments,
                )
                states[len(self._blocks)] = output.last_hidden_state[0]
        finally:
            for hook in hooks:
                hook.remove()
        return states
