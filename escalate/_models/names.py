"""Whether two names are of one model."""

import re

from escalate._base.errors import RouterMismatch


def is_among(name: str, known: list[str]) -> bool:
    # Hosted APIs answer a request for `gpt-5-mini` as `gpt-5-mini-2025-08-07`, and Ollama
    # lists `qwen3` as `qwen3:latest`.
    return name in known or re.sub(r"(-\d{4}-?\d\d-?\d\d|:latest)$", "", name) in known


def require_model(name: str, known: list[str]) -> None:
    if not is_among(name, known):
        raise RouterMismatch(
            f"This router was fitted for the weak model {known[0]!r}, not {name!r}. "
            "Run a job with that model to fit a router for it."
        )
