"""Benchmarks, and the names needed to write an environment of your own."""

from escalate._chat.messages import Prompt
from escalate._tasks import Environment, Episode, Outcome, Task
from escalate.envs._registry import load_environment
from escalate.envs._webshop.shopper import scripted_shopper

__all__ = [
    "Environment",
    "Episode",
    "Outcome",
    "Prompt",
    "Task",
    "load_environment",
    "scripted_shopper",
]
