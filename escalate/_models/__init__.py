"""Asking a model: an endpoint, a model in process, or a plain function."""
