"""Tests a router and its baselines. Only this sees correct answers."""
