"""From a model's reply to the action that it asks for. Nothing here runs model text."""

from escalate._actions.action import Action, Call, same_action
from escalate._actions.parse import parse_action

__all__ = ["Action", "Call", "parse_action", "same_action"]
