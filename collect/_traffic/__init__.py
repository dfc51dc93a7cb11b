"""Collect mode: a running agent's steps as tasks."""
