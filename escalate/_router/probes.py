"""Two probes, and what it takes to turn a budget into a threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from escalate._base.arrays import Floats
from escalate._router.method import calibrate_budget, check_budget, expected_gain
from escalate._router.probe import ProbabilityProbe

NEVER = 1.0
"""No score exceeds this threshold."""


def first_tau(validation_scores: Floats, budget: float) -> float:
    """Where a policy's tau starts. A budget of 0 must hold on unseen scores too."""
    return calibrate_budget(validation_scores, budget) if budget else NEVER


@dataclass(frozen=True, eq=False)
class DisagreementRouter:
    """f_d reads h(p, y) and f_g reads h(p).

    `thresholds` holds rows of (budget, tau) found by rolling out whole episodes. Without it,
    tau comes from `validation_scores`.
    """

    f_d: ProbabilityProbe
    f_g: ProbabilityProbe
    validation_scores: Floats | None = None
    thresholds: Floats | None = None

    def scores(self, prompt_states: ArrayLike, reply_states: ArrayLike) -> Floats:
        """S_CD for each state, from h(p) of shape (states, width) and h(p, y).

        h(p, y) has the same shape, or (states, replies, width) for the least f_d of several.
        """
        f_g, f_d = self.f_g.predict(prompt_states), self.f_d.predict(reply_states)
        if f_d.ndim == f_g.ndim + 1:
            f_d = f_d.min(axis=-1)
        if f_d.shape != f_g.shape:
            raise ValueError(f"Got prompts for {f_g.shape} states and replies for {f_d.shape}.")
        return expected_gain(f_d, f_g)

    def tau(self, budget: float) -> float:
        """The threshold that spends at most `budget` on the validation tasks."""
        check_budget(budget)
        if budget == 0:
            return NEVER
        if self.thresholds is not None:
            return float(np.interp(budget, self.thresholds[:, 0], self.thresholds[:, 1]))
        if self.validation_scores is None:
            raise ValueError("This router has no validation scores to calibrate on.")
        return first_tau(self.validation_scores, budget)
