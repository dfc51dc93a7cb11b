"""The environment protocol."""

from escalate._tasks.environment import (
    Environment,
    Episode,
    Loader,
    Outcome,
    Recording,
    Split,
    Task,
)
from escalate._tasks.single_turn import SingleTurn

__all__ = [
    "Environment",
    "Episode",
    "Loader",
    "Outcome",
    "Recording",
    "SingleTurn",
    "Split",
    "Task",
]
