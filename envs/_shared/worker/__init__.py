"""Helper processes, for work on model text that may not end or may fill memory."""
