"""The rules for choosing one of several weak replies."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats

Scores = Mapping[str, Floats]
"""By signal, state and weak sample."""


def selections(scores: Scores, sizes: Floats) -> dict[str, NDArray[np.intp]]:
    """The weak sample that each rule serves at each state. A tie goes to the earliest."""
    chosen = {"lowest_f_d": scores["raw"].argmin(axis=1), "majority": sizes.argmax(axis=1)}
    if "entropy" in scores:
        chosen["lowest_entropy"] = scores["entropy"].argmin(axis=1)
    return chosen


def scores_when_serving(scores: Scores, chosen: NDArray[np.intp]) -> Scores:
    """One score for each state. The method's signals take the least, and the rest the served."""
    return {
        name: values.min(axis=1, keepdims=True)
        if name in ("default", "corrected", "raw")
        else np.take_along_axis(values, chosen[:, None], axis=1)
        for name, values in scores.items()
    }
