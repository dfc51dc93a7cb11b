"""Chat Completions, Responses and Messages, with Chat's shape in the middle. No I/O."""

from escalate._chat.apis.api import Api
from escalate._chat.apis.client import ClientRequest, Relay
from escalate._chat.apis.errors import BadRequest, FailedReply, read_error
from escalate._chat.apis.middle import Usage, View
from escalate._chat.apis.shapes import (
    APIS,
    api_of,
    as_chat_message,
    as_chat_messages,
    as_chat_reply,
    as_chat_tools,
)
from escalate._chat.apis.signed import ApiName, Party
from escalate._chat.apis.streams import DONE, decode_event

__all__ = [
    "APIS",
    "DONE",
    "Api",
    "ApiName",
    "BadRequest",
    "ClientRequest",
    "FailedReply",
    "Party",
    "Relay",
    "Usage",
    "View",
    "api_of",
    "as_chat_message",
    "as_chat_messages",
    "as_chat_reply",
    "as_chat_tools",
    "decode_event",
    "read_error",
]
