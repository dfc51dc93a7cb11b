"""The method's arithmetic: targets, the corrected score and the threshold."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from escalate._actions.action import Action, same_action
from escalate._base.arrays import Floats

T = TypeVar("T")


def empirical_targets(
    weak: Sequence[T], strong: Sequence[T], equivalent: Callable[[T, T], object] | None = None
) -> tuple[NDArray[np.float64], float]:
    """d for each weak reply, and g: how often a strong reply differs from it, and from another.

    `equivalent(a, b)` is true when two replies are the same action. The default is `same_action`
    for parsed actions and `==` for the rest. None and invalid actions differ from everything.
    """
    if len(strong) < 2:
        raise ValueError(f"g compares strong samples: it needs at least 2, and got {len(strong)}.")
    if len(weak) == 0:
        raise ValueError("d needs at least one weak sample.")
    d = [np.mean([differ(reply, other, equivalent) for other in strong]) for reply in weak]
    g = np.mean([differ(a, b, equivalent) for a, b in permutations(strong, 2)])
    return np.array(d, dtype=np.float64), float(g)


def differ(a: T, b: T, equivalent: Callable[[T, T], object] | None) -> bool:
    """The method's A(a, b)."""
    return not (is_valid(a) and is_valid(b) and (equivalent or _equal)(a, b))


def is_valid(action: object) -> bool:
    return action.valid if isinstance(action, Action) else action is not None


def _equal(a: Any, b: Any) -> bool:
    return same_action(a, b) if isinstance(a, Action) and isinstance(b, Action) else bool(a == b)


def corrected_score(f_d: ArrayLike, f_g: float) -> float:
    """S_CD for one state: the least f_d among its weak replies, less f_g. Never clipped."""
    return float(_finite(f_d, "f_d").min() - _finite(f_g, "f_g").item())


def calibrate_budget(scores: ArrayLike, budget: float, split: str = "validation") -> float:
    """The least tau >= 0 that at most a share `budget` of the scores exceed."""
    if split != "validation":
        raise ValueError(f"tau is calibrated on the validation split only, not on {split!r}.")
    check_budget(budget)
    ranked = np.sort(_finite(scores, "scores"))[::-1]
    # Rounded first, because 0.29 * 100 is a hair under 29.
    allowed = math.floor(round(budget * len(ranked), 9))
    return max(float(ranked[allowed]), 0.0) if allowed < len(ranked) else 0.0


def check_budget(budget: float) -> None:
    if not 0 <= budget <= 1:
        raise ValueError(f"A budget is a share of steps from 0 to 1, such as 0.2, not {budget}.")


@overload
def escalates(score: float, tau: float) -> bool: ...
@overload
def escalates(score: Floats, tau: Floats | float) -> NDArray[np.bool_]: ...
def escalates(score: Any, tau: Any) -> Any:
    """The one decision rule, for a score or an array of them. A tie stays with the weak model."""
    return score > tau


def _finite(values: ArrayLike, name: str) -> NDArray[np.float64]:
    array = np.asarray(values, dtype=np.float64).ravel()
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold at least one number, and no NaN or infinity.")
    return array
