"""Collect mode: a running agent's steps as tasks."""

from escalate.collect._traffic.collector import Collector
from escalate.collect._traffic.traffic import Traffic

__all__ = ["Collector", "Traffic"]
