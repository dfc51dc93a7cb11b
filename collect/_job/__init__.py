"""A job's settings, and the file that holds them."""
