"""Who answers a step: the decision, the budget and the wrapper."""

from escalate._policy.budget import BURST, WINDOW, Pacer
from escalate._policy.decision import Decision, Observer, Reason
from escalate._policy.deployment import Deployment
from escalate._policy.folder_job import JOB_FILE
from escalate._policy.overruling import Overruling
from escalate._policy.policy import Policy
from escalate._policy.wrapper import EscalationPolicy

__all__ = [
    "BURST",
    "JOB_FILE",
    "WINDOW",
    "Decision",
    "Deployment",
    "EscalationPolicy",
    "Observer",
    "Overruling",
    "Pacer",
    "Policy",
    "Reason",
]
