"""A conversation and its replies, and how they look on the wire."""
