"""A server's list of its models."""

from urllib.parse import urlsplit

from escalate._base.console import log
from escalate._base.errors import BadInput, suggestion
from escalate._chat.messages import Body
from escalate._models.faults import Fault
from escalate._models.names import is_among

_OWN_LISTS = (".anthropic.com", ".azure.com")
"""Hosts whose lists may take another key, and name no alias or deployment."""


def is_unlisted(fault: Fault, url: str) -> bool:
    """Whether the server is there, and only has no list to give."""
    has_own_ways = (urlsplit(url).hostname or "").endswith(_OWN_LISTS)
    return fault.status in (400, 404, 405, 501) or (has_own_ways and fault.status in (401, 403))


def card_in(listing: dict[str, Body], model: str, role: str, url: str) -> Body:
    """vLLM serves only what it lists. Others know aliases too, so there a miss is a warning."""
    if card := listing.get(model) or listing.get(f"models/{model}"):
        return card
    owner = next((card.get("owned_by") for card in listing.values()), None)
    if listing and not any(is_among(name, [model]) for name in listing):
        miss = f"The {role} server at {url} has no model {model!r} in its list."
        advice = f"{suggestion(model, listing)} Set it as {role}.model."
        if owner == "vllm":
            raise BadInput(f"{miss} {advice}")
        log.warning("%s It is asked for all the same. %s", miss, advice)
    return {"id": model, "owned_by": owner}
