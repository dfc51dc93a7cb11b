"""Chat requests, which are their own view."""

from escalate._chat.apis.errors import are_objects, check_kinds, reading, untranslatable, wrong
from escalate._chat.apis.middle import View, text_part
from escalate._chat.messages import Body, Message, text_of


def read_request(body: Body) -> View:
    check_kinds(body, tools=list, stream=bool, stream_options=dict, top_logprobs=int)
    messages = body.get("messages")
    if not (messages and are_objects(messages) and all("role" in m for m in messages)):
        raise wrong("messages", "a list of at least one message, each with a role")
    view = View(dict(body))
    if body.get("n") not in (None, 1):
        view.lose("n", "More than one choice", "Send a request for each")
    if body.get("functions"):
        view.lose("functions", "The old form of tools", "Use `tools`")
    if body.get("web_search_options") is not None:
        view.lose("web_search_options", "A tool that the vendor runs")
    if body.get("audio"):
        view.lose("audio", "A spoken reply")
    return view


def write_request(chat: Body) -> Body:
    """Chat's tools return only text, so their images and files follow as the user's."""
    messages: list[Message] = []
    attached: list[Body] = []
    with reading("messages"):
        for message in chat["messages"]:
            if attached and message["role"] != "tool":
                messages.append({"role": "user", "content": attached})
                attached = []
            if isinstance(message.get("content"), list):
                others = [part for part in message["content"] if part["type"] != "text"]
                if any("file_url" in part.get("file", ()) for part in others):
                    raise untranslatable("messages", "A file's URL", "Send its data instead")
                if others and message["role"] == "tool":
                    attached += [text_part(f"From call {message['tool_call_id']}:"), *others]
                    message = message | {"content": text_of(message) or "See the next message."}
            messages.append(message)
    last = [{"role": "user", "content": attached}] if attached else []
    return chat | {"messages": messages + last}
