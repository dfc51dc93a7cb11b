"""One prompt and its replies on their way through the engine."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import torch

from escalate._completion import Features
from escalate._local.attention import TRUNK


class Token(NamedTuple):
    id: int
    position: int
    branch: int


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_p: float
    seed: int
    is_last: Callable[[list[int]], bool]


@dataclass(eq=False)
class Request:
    """With `sampling`, the replies start empty and grow. Without, they are only read."""

    prompt: list[int]
    replies: list[list[int]]
    layer: int | None
    sampling: Sampling | None = None
    done: Future[None] = field(default_factory=Future)
    pending: deque[Token] = field(default_factory=deque)
    prompt_state: torch.Tensor | None = None
    reply_states: dict[int, list[torch.Tensor]] = field(default_factory=dict)

    def begin(self, cached: int) -> None:
        """Queue every known token but the first `cached` of the prompt."""
        start = len(self.prompt)
        self.pending.extend(Token(self.prompt[i], i, TRUNK) for i in range(cached, start))
        for branch, reply in enumerate(self.replies):
            self.pending.extend(Token(t, start + i, branch) for i, t in enumerate(reply))

    @property
    def reading_prompt(self) -> bool:
        return bool(self.pending) and self.pending[0].branch == TRUNK

    def ends_prompt(self, token: Token) -> bool:
        return token.position == len(self.prompt) - 1

    def note_state(self, token: Token, state: torch.Tensor) -> None:
        if self.ends_prompt(token):
            self.prompt_state = state.clone()
        elif token.branch != TRUNK:
            self.reply_states.setdefault(token.branch, []).append(state.clone())

    def continued_by(self, token: Token) -> range:
        """The replies whose next token is drawn from the logits at `token`."""
        if self.sampling and self.ends_prompt(token):
            return range(len(self.replies))
        grows = self.sampling and token.branch != TRUNK
        return range(token.branch, token.branch + 1) if grows else range(0)

    def extend(self, branch: int, logits: torch.Tensor) -> None:
        """Draw a reply's next token."""
        assert self.sampling
        reply = self.replies[branch]
        # Sample i uses seed + i, as in vLLM, whatever else is in the batch.
        chance = Random(f"{self.sampling.seed + branch} {len(reply)}").random()
        reply.append(_draw(logits, self.sampling, chance))
        if not self.sampling.is_last(reply):
            self.pending.append(Token(reply[-1], len(self.prompt) + len(reply) - 1, branch))

    def features(self) -> Features | None:
        """h(p) and each h(p, y). An empty reply has the prompt's state."""
        if self.prompt_state is None:
            return None
        means = [
            torch.stack(self.reply_states.get(branch, [self.prompt_state])).mean(dim=0)
            for branch in range(len(self.replies))
        ]
        return Features(self.prompt_state.numpy(), torch.stack(means).numpy())


def _draw(logits: torch.Tensor, sampling: Sampling, chance: float) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    probabilities = torch.softmax(logits.float() / sampling.temperature, dim=0)
    order = None
    if sampling.top_p < 1:
        probabilities, order = probabilities.sort(descending=True)
        probabilities = probabilities[probabilities.cumsum(0) - probabilities < sampling.top_p]
    cumulative = probabilities.cumsum(0)
    index = torch.searchsorted(cumulative, chance * cumulative[-1])
    return int(index if order is None else order[index])
