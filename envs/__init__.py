"""Benchmarks, and the names needed to write an environment of your own."""

from escalate._environment import Environment, Episode, Outcome, Task
from escalate._messages import Prompt

__all__ = ["Environment", "Episode", "Outcome", "Prompt", "Task"]
