"""A run's folder and its store: states, replies, features and splits."""
