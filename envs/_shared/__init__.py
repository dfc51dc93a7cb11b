"""What the environments share: a cache, a reader of task files and worker processes."""
