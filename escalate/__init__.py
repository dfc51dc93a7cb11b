"""Run an agent on a weak model, and call the strong one only where that would help."""

from escalate._actions.action import same_action
from escalate._actions.parse import parse_action
from escalate._base.errors import (
    BadInput,
    EscalateError,
    GaveUp,
    RequestFailed,
    RouterMismatch,
    Unavailable,
)
from escalate._features.backend import FeatureSource
from escalate._models.backend import Model
from escalate._policy.decision import Decision
from escalate._policy.wrapper import EscalationPolicy
from escalate._router.method import (
    Equivalence,
    calibrate_budget,
    corrected_score,
    empirical_targets,
)
from escalate._router.probe import ProbabilityProbe
from escalate._router.probes import DisagreementRouter
from escalate._router.signals import Signal, WeakStep
from escalate._serving.clients import AsyncOpenAI, OpenAI
from escalate._tasks.environment import Environment

__all__ = [
    "AsyncOpenAI",
    "BadInput",
    "Decision",
    "DisagreementRouter",
    "Environment",
    "Equivalence",
    "EscalateError",
    "EscalationPolicy",
    "FeatureSource",
    "GaveUp",
    "Model",
    "OpenAI",
    "ProbabilityProbe",
    "RequestFailed",
    "RouterMismatch",
    "Signal",
    "Unavailable",
    "WeakStep",
    "calibrate_budget",
    "corrected_score",
    "empirical_targets",
    "parse_action",
    "same_action",
]
