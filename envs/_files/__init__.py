"""The user's own tasks and recorded replies."""
