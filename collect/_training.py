"""Fits both probes to a dataset, and scores the states that they did not learn from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._completion import Floats
from escalate._errors import BadInput
from escalate._probe import ALWAYS_TRAIN, fit_probe
from escalate._router import DisagreementRouter
from escalate.collect._dataset import Dataset
from escalate.collect._job import Job
from escalate.collect._splits import folds_of

Signal = Callable[[Floats, Floats], Floats]

SIGNALS: dict[str, Signal] = {
    "corrected": lambda f_d, f_g: f_d - f_g,
    "raw": lambda f_d, f_g: f_d,
}


@dataclass(frozen=True)
class Predictions:
    """f_d for each weak sample of each state, and f_g for each state."""

    f_d: Floats
    f_g: Floats

    @classmethod
    def by(cls, router: DisagreementRouter, prompts: Floats, replies: Floats) -> "Predictions":
        return cls(router.f_d.predict(replies), router.f_g.predict(prompts))

    def scores(self, signal: str) -> Floats:
        """A score for each weak sample, as if it were the one drawn at run time."""
        return SIGNALS[signal](self.f_d, self.f_g[..., None])


def train(
    data: Dataset, job: Job, validation: NDArray[np.bool_] | None = None
) -> tuple[DisagreementRouter, Predictions]:
    """A router, and its predictions for the `validation` states, which it does not learn from.

    Without any, it learns from all, and each state is predicted from the other folds.
    """
    if validation is None:
        folds = np.array(folds_of(data.scenarios, job.seed))
    else:
        folds = np.where(validation, 0, ALWAYS_TRAIN)
    if len(set(folds)) < 2:
        raise BadInput("Too few tasks are labelled to fit and validate a router. Collect more.")
    _, samples, width = data.replies.shape
    f_d, held_out_d = fit_probe(
        data.replies.reshape(-1, width), data.d.ravel(), folds.repeat(samples), job.fit.penalties
    )
    f_g, held_out_g = fit_probe(data.prompts, data.g, folds, job.fit.penalties)
    held_out = Predictions(held_out_d.reshape(-1, samples), held_out_g)
    return DisagreementRouter(f_d, f_g, held_out.scores("corrected").ravel()), held_out
