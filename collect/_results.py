"""What an evaluation finds, in the shape of `report.json`."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from escalate._completion import Floats
from escalate.collect._statistics import interval


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. None where the data do not define or bound it."""

    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, draws: Floats) -> "Estimate":
        return cls(None if np.isnan(draws[0]) else float(draws[0]), *interval(draws))


@dataclass(frozen=True)
class Point:
    """One budget, calibrated on validation tasks and then measured on test tasks."""

    budget: float
    realized: float
    success: float
    low: float
    high: float
    tau: float | None = None
    over_random: Estimate | None = None
    """Success less that of random escalation at the same realised share."""


@dataclass(frozen=True)
class CurvePoint:
    share: float
    success: float
    low: float
    high: float


@dataclass(frozen=True)
class SignalResult:
    apgr: float | None
    apgr_low: float | None
    apgr_high: float | None
    apgr_over_random: Estimate
    points: list[Point]
    curve: list[CurvePoint]


@dataclass(frozen=True)
class Failure:
    task: str
    stage: str
    error: str


@dataclass(frozen=True)
class Results:
    metric: Literal["accuracy", "success", "agreement"]
    tasks: int
    """Tasks behind the figures. Those that failed are among them, as failures."""
    weak: float
    strong: float
    gap: Estimate
    signals: dict[str, SignalResult]
    failures: list[Failure] = field(default_factory=list)
