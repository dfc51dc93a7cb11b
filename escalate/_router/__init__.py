"""The method's equations, the probes, signals and the router file."""
