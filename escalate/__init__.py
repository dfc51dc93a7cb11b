"""Run an agent on a weak model, and call the strong one only where that would help."""

from escalate._actions import parse_action, same_action
from escalate._clients import AsyncOpenAI, OpenAI
from escalate._method import calibrate_budget, corrected_score, empirical_targets
from escalate._policy import EscalationPolicy
from escalate._probe import ProbabilityProbe
from escalate._router import DisagreementRouter

__all__ = [
    "AsyncOpenAI",
    "DisagreementRouter",
    "EscalationPolicy",
    "OpenAI",
    "ProbabilityProbe",
    "calibrate_budget",
    "corrected_score",
    "empirical_targets",
    "parse_action",
    "same_action",
]
