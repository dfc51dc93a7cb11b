"""Spares steps the wait for something that has stopped answering."""

import time

from escalate._base.errors import GaveUp

REST_SECONDS = 10.0
SLOW_SECONDS = 1.0
"""A fault that shows sooner than this costs little to meet again."""


class Breaker:
    """After a slow fault, one caller in every `REST_SECONDS` tries again, until one succeeds."""

    def __init__(self) -> None:
        self._fault: Exception | None = None
        self._rest_until = self._succeeded_at = 0.0

    def admit(self) -> float:
        """The time at which this try starts. Raises if it is not this caller's turn."""
        now = time.monotonic()
        if fault := self._fault:
            if now < self._rest_until:
                raise GaveUp(f"Not tried, so soon after this: {fault}")
            self._rest_until = now + REST_SECONDS
        return now

    def succeeded(self) -> None:
        self._fault, self._succeeded_at = None, time.monotonic()

    def failed(self, started: float, fault: Exception) -> None:
        now = time.monotonic()
        # If another got through meanwhile, the fault is this request's own.
        if now - started >= SLOW_SECONDS and self._succeeded_at < started:
            self._fault, self._rest_until = fault, now + REST_SECONDS
