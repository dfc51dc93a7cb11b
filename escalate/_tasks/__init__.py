"""The environment protocol."""
