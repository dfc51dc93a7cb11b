"""Run an agent on a weak model, and call the strong one only where that would help."""

from escalate._actions.action import same_action
from escalate._actions.parse import parse_action
from escalate._policy.wrapper import EscalationPolicy
from escalate._router.method import calibrate_budget, corrected_score, empirical_targets
from escalate._router.probe import ProbabilityProbe
from escalate._router.router import DisagreementRouter
from escalate._serving.clients import AsyncOpenAI, OpenAI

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
