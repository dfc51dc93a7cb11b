"""Who may use the proxy, and how much they may send."""

import asyncio
import hmac
import ipaddress
import os

from starlette.requests import Request

from escalate._base.errors import BadInput
from escalate._serving.wire import Refusal

KEY_VARIABLE = "ESCALATE_PROXY_API_KEY"
MAX_BODY = 16 * 1024**2
UPLOAD_SECONDS = 60


def key_for(host: str) -> str:
    """The key that clients must send. There may be none on loopback only."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not (key or is_loopback):
        raise BadInput(
            f"On {host or 'every address'}, other machines could spend your budget. Put a key of "
            f"your choice in {KEY_VARIABLE}, and give it to clients as their API key."
        )
    return key


def require_access(request: Request, key: str) -> None:
    if key:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        offered = (given * (scheme.lower() == "bearer"), request.headers.get("x-api-key", ""))
        if not any(hmac.compare_digest(k.strip().encode("latin-1"), key.encode()) for k in offered):
            raise Refusal(401, "invalid_api_key", f"Send the key that {KEY_VARIABLE} holds.")
    elif "origin" in request.headers:
        # Any page that the user opens can post to loopback.
        raise Refusal(403, "origin_refused", f"To be called from a browser, set {KEY_VARIABLE}.")


async def read_body(request: Request) -> bytes:
    _require_small(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for piece in request.stream():
                body += piece
                _require_small(len(body))
    except TimeoutError:
        raise Refusal(408, "timeout", f"The body took over {UPLOAD_SECONDS} seconds.") from None
    return bytes(body)


def _require_small(size: int) -> None:
    if size > MAX_BODY:
        raise Refusal(413, "request_too_large", f"A body may be {MAX_BODY >> 20} MiB at most.")
