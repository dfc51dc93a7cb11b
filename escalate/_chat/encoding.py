"""How bodies are written on the wire."""

import json

from escalate._chat.messages import Body

JSON = "application/json"
EVENTS = "text/event-stream"


def encoded(body: Body) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()
