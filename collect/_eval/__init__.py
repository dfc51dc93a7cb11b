"""Tests a router and its baselines. Only this sees correct answers."""

from escalate.collect._eval.closed_loop import evaluate_closed_loop
from escalate.collect._eval.diagnostics import diagnose
from escalate.collect._eval.results import RoutedEpisode, RoutedStep
from escalate.collect._eval.single_turn import evaluate_single_turn

__all__ = [
    "RoutedEpisode",
    "RoutedStep",
    "diagnose",
    "evaluate_closed_loop",
    "evaluate_single_turn",
]
