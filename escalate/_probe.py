"""A linear probe that predicts a probability from a hidden state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from escalate._completion import Floats
from escalate._errors import RouterMismatch, needs_extra

PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
FOLDS = 5
ALWAYS_TRAIN = -1


@dataclass(frozen=True, eq=False)
class ProbabilityProbe:
    """sigmoid(weights . h + bias). Fitting needs torch; predicting needs only NumPy."""

    weights: Floats
    bias: float

    @classmethod
    def fit(
        cls, features: ArrayLike, targets: ArrayLike, groups: ArrayLike | None = None
    ) -> "ProbabilityProbe":
        """Fit to targets from 0 to 1, with the L2 penalty chosen by cross-validation.

        Rows with the same entry in `groups`, such as the steps of one task, share a fold.
        """
        x, y = np.asarray(features, dtype=np.float32), np.asarray(targets, dtype=np.float64)
        _, group = np.unique(np.arange(len(y)) if groups is None else groups, return_inverse=True)
        if len(group) != len(y) or not group.any():
            raise ValueError("Fitting needs one group for each row, and at least two groups.")
        return fit_probe(x, y, group % FOLDS, PENALTIES)[0]

    def predict(self, features: ArrayLike) -> Floats:
        """A probability for each vector along the last axis."""
        x = np.asarray(features)
        if x.shape[-1:] != self.weights.shape:
            raise RouterMismatch(
                f"The probe reads vectors of width {len(self.weights)}, and got shape {x.shape}. "
                "Give it features from the model that it was fitted on."
            )
        logits = x @ self.weights + self.bias
        if not np.isfinite(logits).all():
            raise ValueError("The features hold NaN or infinity.")
        return sigmoid(logits)


def fit_probe(
    features: Floats,
    targets: Floats,
    folds: NDArray[np.integer],
    penalties: Sequence[float],
    usable: NDArray[np.bool_] | None = None,
    is_cue: NDArray[np.bool_] | None = None,
) -> tuple[ProbabilityProbe, Floats]:
    """A probe, and the logit for each held-out row by a model that never saw it.

    `folds` numbers each row's fold. With `ALWAYS_TRAIN` rows, the probe learns from those and
    the rest are validation. Without, it learns from all and the folds cross-validate it.
    It learns from `usable` rows only. The features that `is_cue` marks are penalised lightly.
    """
    if features.ndim != 2 or targets.shape != features.shape[:1]:
        raise ValueError(f"Features of shape {features.shape} need one target for each row.")
    if not (np.isfinite(features).all() and ((targets >= 0) & (targets <= 1)).all()):
        raise ValueError("Features must be finite, and targets must lie between 0 and 1.")
    with needs_extra("collect"):
        from escalate._logistic import solve_path

    held = folds != ALWAYS_TRAIN
    numbers, column = np.unique(folds[held], return_inverse=True)
    training = folds[:, None] != numbers
    if held.all():
        training = np.column_stack([training, held])
    if usable is not None:
        training &= usable[:, None]

    tried: list[tuple[float, ProbabilityProbe, Floats]] = []
    path = solve_path(features, targets, training, sorted(penalties, reverse=True), is_cue)
    for weights, bias in path:
        logits = (features[held] @ weights + bias)[np.arange(len(column)), column]
        loss = float(np.mean(np.logaddexp(0, logits) - targets[held] * logits))
        probe = ProbabilityProbe(weights[:, -1].copy(), float(bias[-1]))
        tried.append((loss, probe, logits))
        # Past the best penalty, each weaker one only overfits more and takes longer.
        if len(tried) >= 3 and tried[-3][0] < tried[-2][0] < loss:
            break
    return min(tried, key=lambda entry: entry[0])[1:]


def sigmoid(logits: Floats) -> Floats:
    result: Floats = 0.5 + 0.5 * np.tanh(logits / 2)
    return result
