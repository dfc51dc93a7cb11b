"""L2 logistic regression on soft targets, in torch. All folds are solved in one pass."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import binary_cross_entropy_with_logits

from escalate._completion import Floats

STATES_PER_CUE = 32
"""A cue is penalised as lightly as if it were one in this many of the hidden units."""
LEAST_CUE_SPREAD = 0.1
"""Or a cue that hardly varies, such as a rare flag, would hardly be penalised."""


def solve_path(
    features: Floats,
    targets: Floats,
    training: NDArray[np.bool_],
    penalties: Sequence[float],
    is_cue: NDArray[np.bool_] | None,
) -> Iterator[tuple[Floats, Floats]]:
    """For each penalty, the weights and bias of one model for each column of `training`.

    Each model is standardised by its own training rows; the weights apply to raw features.
    """
    # A shift that the bias takes back. It keeps float32 exact enough beside huge activations.
    origin = features[training[:, 0]].mean(axis=0, dtype=np.float64)
    x = torch.from_numpy(np.subtract(features, origin, dtype=np.float32))
    y = torch.tensor(targets, dtype=torch.float32)[:, None].expand(training.shape)
    share = torch.tensor(training / training.sum(axis=0), dtype=torch.float32)
    mean = x.T @ share
    spread = (x.square().T @ share - mean.square()).clamp(min=0).sqrt()
    # A feature that is constant in training says nothing, whatever it does elsewhere.
    gain = torch.where(spread > 1e-3 * mean.abs() + 1e-8, 1 / spread, 0.0)
    if is_cue is not None:
        emphasis = max(math.sqrt((~is_cue).sum() / STATES_PER_CUE), 1)
        cues = torch.from_numpy(is_cue)
        gain[cues] = emphasis * gain[cues].clamp(max=1 / LEAST_CUE_SPREAD)

    standard = torch.zeros_like(mean, requires_grad=True)
    intercept = torch.logit((share * y).sum(dim=0), eps=1e-4).requires_grad_()

    def unscaled() -> tuple[torch.Tensor, torch.Tensor]:
        weights = standard * gain
        return weights, intercept - (weights * mean).sum(dim=0)

    def objective() -> torch.Tensor:
        standard.grad = intercept.grad = None
        weights, bias = unscaled()
        loss = binary_cross_entropy_with_logits(x @ weights + bias, y, share, reduction="sum")
        loss = loss + penalty / 2 * standard.square().sum()
        torch.autograd.backward(loss)
        return loss.detach()

    for penalty in penalties:  # noqa: B007 (the objective reads it)
        optimiser = torch.optim.LBFGS(
            [standard, intercept],
            max_iter=200,
            history_size=10,
            tolerance_grad=1e-5,
            tolerance_change=1e-7,
            line_search_fn="strong_wolfe",
        )
        optimiser.step(objective)  # type: ignore[no-untyped-call]
        weights, bias = (part.detach().double().numpy() for part in unscaled())
        yield weights, bias - origin @ weights
