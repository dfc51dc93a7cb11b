"""The scores that need no probe, and the rules for choosing one of several weak replies."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats
from escalate._chat.confidence import MEAN_ENTROPY
from escalate._features.parts import Parts
from escalate._router.method import is_valid
from escalate.collect._job.signals import SignalName

T = TypeVar("T")
Scores = Mapping[SignalName, Floats]
"""By signal, state and weak sample."""


def cluster_sizes(actions: Sequence[T], differ: Callable[[T, T], bool]) -> list[int]:
    """The size of each reply's cluster: the first whose leader is the same. 0 if it is invalid."""
    leaders: list[int] = []
    for index, action in enumerate(actions):
        same = (leader for leader in dict.fromkeys(leaders) if not differ(actions[leader], action))
        leaders.append(next(same, index))
    return [leaders.count(leader) * is_valid(actions[leader]) for leader in leaders]


def consistency_scores(sizes: Floats) -> Scores:
    """From `cluster_sizes` along the last axis. Each is a score from 0 to 1, for every reply."""
    count = sizes.shape[-1]
    shares = np.sort(np.maximum(sizes, 1) / count)  # Sorted, so that equal clusterings tie.
    entropy = -np.log(shares).mean(axis=-1, keepdims=True) / np.log(count)
    return {
        "self_consistency": np.broadcast_to(1 - shares[..., -1:], sizes.shape),
        "semantic_entropy": np.broadcast_to(entropy.clip(0, 1), sizes.shape),
    }


def entropy_scores(parts: Parts) -> Scores:
    """Mean token entropy H as H / (1 + H), since no score may pass 1. Empty if there is none."""
    mostly_reported = "logprobs" in parts and (parts["logprobs"][..., -1] > 0).mean() > 0.5
    logged = parts.get("logprobs" if mostly_reported else "confidence")
    return {} if logged is None else {"entropy": -np.expm1(-logged[..., MEAN_ENTROPY])}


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
