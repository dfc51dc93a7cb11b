"""Pools a request's hidden states inside vLLM's worker, so that only the means leave it."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import torch


class Pooling:
    """vLLM mixes this into its worker."""

    model_runner: Any

    def escalate_pool(
        self, ticket: str, lengths: list[int | None], is_last_layer: bool
    ) -> dict[str, Any] | None:
        from vllm.distributed.kv_transfer import get_kv_transfer_group

        if (samples := get_kv_transfer_group().claim(ticket, len(lengths))) is None:
            return None
        return pooled(samples, lengths, self._escalate_norm if is_last_layer else lambda rows: rows)

    def _escalate_norm(self, rows: torch.Tensor) -> torch.Tensor:
        """vLLM caches the last layer's states before the final norm."""
        norm = self.model_runner.get_model().model.norm
        with torch.inference_mode():
            normed: torch.Tensor = norm.forward_native(rows.to(norm.weight.device))
        return normed.cpu()


def pooled(
    samples: Sequence[torch.Tensor],
    lengths: Sequence[int | None],
    finish: Callable[[torch.Tensor], torch.Tensor],
) -> dict[str, Any]:
    """h(p) and each h(p, y), from each sample's states at the last prompt token and after it."""
    # The engine may have run on past a stop text, which only the front end sees.
    kept = [finish(rows[:length]).float() for rows, length in zip(samples, lengths, strict=True)]
    if any(length and len(rows) < length for rows, length in zip(kept, lengths, strict=True)):
        return {"error": "vLLM freed some of this reply's hidden states before they were read"}
    if not all(rows.any(dim=1).all() for rows in kept):
        return {"error": "vLLM gave all-zero hidden states, as it can for hybrid models"}
    means = [rows[1:].mean(dim=0) if len(rows) > 1 else rows[0] for rows in kept]
    vectors = torch.stack([kept[0][0], *means]).numpy().astype("<f4")
    return {"width": vectors.shape[1], "vectors": base64.b64encode(vectors.tobytes()).decode()}
