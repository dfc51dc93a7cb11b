"""The ways in which one request to a server fails."""

from dataclasses import dataclass
from typing import Literal

from escalate._base.errors import RequestFailed


@dataclass(eq=False)
class Fault(RequestFailed):
    """`reason` is the server's own words, or the network's."""

    role: str
    kind: Literal["unreachable", "timeout", "cut", "garbled", "refused"]
    reason: str = ""
    status: int = 0
    code: str | None = None
    param: str | None = None
    retry_after: float = 0
    sequel: str = ""
    """What became of the request afterwards."""

    def __str__(self) -> str:
        what = {
            "unreachable": "cannot be reached",
            "timeout": "did not answer in time",
            "cut": "cut its reply off",
            "garbled": "did not answer in the shape of its API",
            "refused": f"refused the request ({self.status})",
        }[self.kind]
        told = f"The {self.role} server {what}: {self.reason}".rstrip(".: ")
        return f"{told}. {self.sequel}".rstrip()

    @property
    def is_the_request_s(self) -> bool:
        return self.status in (400, 413, 422)

    @property
    def is_the_account_s(self) -> bool:
        """No other request would fare better."""
        return self.status in (401, 402, 403, 404) or self.code == "insufficient_quota"

    @property
    def is_passing(self) -> bool:
        is_busy = self.status in (408, 409, 429) or self.status >= 500
        return self.kind != "refused" or (is_busy and not self.is_the_account_s)

    @property
    def is_throttling(self) -> bool:
        return self.status == 429 and self.is_passing

    @property
    def is_the_network_s(self) -> bool:
        return self.kind in ("unreachable", "timeout", "cut")

    @property
    def is_an_outage(self) -> bool:
        return self.is_the_network_s or self.status in (502, 503, 504)
