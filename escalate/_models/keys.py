"""Which key a server is sent."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from escalate._base.errors import BadInput


@dataclass(frozen=True)
class Key:
    variable: str
    value: str = field(repr=False)

    @classmethod
    def of(cls, url: str, role: str, named: str | None = None) -> "Key":
        variable = named or f"ESCALATE_{role.upper()}_API_KEY"
        # OpenAI's key goes to OpenAI alone, unless the job asks otherwise.
        if not named and variable not in os.environ and urlsplit(url).hostname == "api.openai.com":
            variable = "OPENAI_API_KEY"
        value = os.environ.get(variable, "").strip()
        if named and not value:
            raise BadInput(
                f"The variable that {role}.api_key_env names is not set. Export the key."
            )
        return cls(variable, value)

    def hidden_in(self, complaint: str) -> str:
        """A server's complaint as one short line. Some repeat the key that they were sent."""
        return " ".join(
            (complaint.replace(self.value, "***") if self.value else complaint).split()
        )[:500]
