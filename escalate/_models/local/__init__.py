"""Runs a transformers model in process. Importing any module here loads torch."""
