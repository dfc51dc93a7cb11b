"""Attention for many requests packed into one row, with no padding.

A request is a tree: its prompt is the trunk and each reply a branch. Branches share one copy
of their common opening, so K samples cost little more than one until they part.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from escalate._models.local.request import Token

NAME = "escalate_packed"


class TreeCache:
    """The keys and values of one request."""

    def __init__(
        self, depth: int, branches: int, device: torch.device, prefix: torch.Tensor | None
    ) -> None:
        self.states = prefix
        """Of shape (layer, key or value, head, slot, width)."""
        self._depth = depth
        self._owned = False
        length = 0 if prefix is None else prefix.shape[3]
        self._positions = torch.arange(length, device=device)
        self._on_branch = torch.ones(length, branches, dtype=torch.bool, device=device)
        self._new_branches: list[int] = []
        self._masks: dict[int | None, torch.Tensor] = {}

    def advance(self, tokens: list[Token]) -> None:
        """Announce the tokens of the coming forward pass."""
        on_branch = self._on_branch.new_zeros(len(tokens), self._on_branch.shape[1])
        rows = [row for row, token in enumerate(tokens) for _ in token.branches]
        on_branch[rows, [branch for token in tokens for branch in token.branches]] = True
        positions = self._positions.new_tensor([token.position for token in tokens])
        self._positions = torch.cat([self._positions, positions])
        self._on_branch = torch.cat([self._on_branch, on_branch])
        self._new_branches = [token.branches[0] for token in tokens]
        self._masks = {}

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        """Take in the new tokens' keys and values, and attend. Shapes are (head, token, width)."""
        end, (heads, added, width) = self._positions.shape[0], key.shape
        states = self._room(end, key)[layer, :, None, :, :end]
        states[0, 0, :, end - added :] = key
        states[1, 0, :, end - added :] = value
        if window not in self._masks:
            self._masks[window] = self._mask(window, query.dtype, query.shape[0] // heads)
        # Heads that share a key head go in as more queries, so that no key is copied.
        folded = query.reshape(1, heads, -1, width)
        output = scaled_dot_product_attention(
            folded, states[0], states[1], self._masks[window], scale=scale
        )
        return output.reshape(query.shape)

    def first_branch(self) -> torch.Tensor:
        """A copy of the keys and values along the prompt and the first reply."""
        assert self.states is not None
        return self.states.index_select(3, self._on_branch[:, 0].nonzero()[:, 0])

    def _room(self, slots: int, like: torch.Tensor) -> torch.Tensor:
        if self.states is None or not self._owned or self.states.shape[3] < slots:
            heads, _, width = like.shape
            grown = like.new_empty(self._depth, 2, heads, slots + slots // 4 + 64, width)
            if self.states is not None:
                grown[:, :, :, : self.states.shape[3]] = self.states
            self.states, self._owned = grown, True
        return self.states

    def _mask(self, window: int | None, dtype: torch.dtype, repeats: int) -> torch.Tensor:
        behind = self._positions[-len(self._new_branches) :, None] - self._positions
        visible = self._on_branch.T[self._new_branches] & (behind >= 0)
        if window:
            visible &= behind < window
        return torch.where(visible, 0.0, -torch.inf).to(dtype).repeat(repeats, 1)


@dataclass(frozen=True)
class Segment:
    """One request's stretch of the packed row."""

    cache: TreeCache
    span: slice


def _packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: list[Segment],
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    outputs = [
        segment.cache.attend(
            module.layer_idx,
            query[0, :, segment.span],
            key[0, :, segment.span],
            value[0, :, segment.span],
            scaling,
            options.get("sliding_window"),
        )
        for segment in segments
    ]
    return torch.cat(outputs, dim=1).transpose(0, 1)[None], None


AttentionInterface.register(NAME, _packed_attention)
