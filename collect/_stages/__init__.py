"""The commands `collect`, `fit` and `eval`, which put the other folders together."""
