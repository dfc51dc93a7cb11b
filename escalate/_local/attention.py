"""Attention for many requests packed into one row, with no padding.

A request is a tree: its prompt is the trunk and each reply a branch. The branches read one copy
of the prompt's keys and values, so K samples cost little more memory traffic than one.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "escalate_packed"
TRUNK = -1


class TreeCache:
    """The keys and values of one request, for its first `depth` layers."""

    def __init__(self, depth: int, device: torch.device, prefix: torch.Tensor | None) -> None:
        self.depth = depth
        self.states = prefix
        """Of shape (layer, key or value, head, slot, width)."""
        self._owned = False
        length = 0 if prefix is None else prefix.shape[3]
        self._positions = torch.arange(length, device=device)
        self._branches = torch.full_like(self._positions, TRUNK)
        self._added = 0
        self._masks: dict[int | None, torch.Tensor] = {}

    def advance(self, positions: torch.Tensor, branches: torch.Tensor) -> None:
        """Announce the tokens of the coming forward pass."""
        self._positions = torch.cat([self._positions, positions])
        self._branches = torch.cat([self._branches, branches])
        self._added = len(positions)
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
        if layer >= self.depth:
            return torch.zeros_like(query)
        end = len(self._positions)
        keys, values = self._room(end, key)[layer, :, :, :end]
        keys[:, end - self._added :] = key
        values[:, end - self._added :] = value
        if window not in self._masks:
            self._masks[window] = self._mask(window, query.dtype, len(query) // len(key))
        # Heads that share a key head go in as more queries, so that no key is copied.
        folded = query.reshape(1, len(key), -1, query.shape[-1])
        output = scaled_dot_product_attention(
            folded, keys[None], values[None], self._masks[window], scale=scale
        )
        return output.reshape(query.shape)

    def _room(self, slots: int, like: torch.Tensor) -> torch.Tensor:
        if self.states is None or not self._owned or self.states.shape[3] < slots:
            heads, _, width = like.shape
            grown = like.new_empty(self.depth, 2, heads, slots + slots // 4 + 64, width)
            if self.states is not None:
                grown[:, :, :, : self.states.shape[3]] = self.states[: self.depth]
            self.states, self._owned = grown, True
        return self.states

    def _mask(self, window: int | None, dtype: torch.dtype, repeats: int) -> torch.Tensor:
        new = slice(-self._added, None)
        behind = self._positions[new, None] - self._positions
        related = (self._branches == TRUNK) | (self._branches == self._branches[new, None])
        visible = related & (behind >= 0)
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
