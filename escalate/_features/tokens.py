"""The tokens of prompts and replies, as the weak model's vLLM server makes them."""

from typing import Any

from escalate._chat.completion import Completion, Reply
from escalate._chat.messages import Prompt, written_out
from escalate._models import ModelSettings, RequestWriter, Server, template_name

_OF_THE_PROMPT = ("messages", "tools", "chat_template_kwargs")


class ServerTokens:
    """Only the server that generates knows the chat template in force."""

    def __init__(self, server: Server, weak: ModelSettings) -> None:
        self._server, self._weak = server, weak
        self._writer = RequestWriter(weak.model_copy(update={"api": "chat"}), "weak")

    def of(self, prompt: Prompt, completion: Completion) -> tuple[list[int], list[tuple[int, ...]]]:
        """The prompt's tokens, and each reply's but for the one that stopped it."""
        prompt_ids = completion.prompt_token_ids or self._of_prompt(prompt)
        return prompt_ids, [tuple(self._of_reply(reply)) for reply in completion.replies]

    def of_text(self, text: str) -> list[int]:
        return self._tokenize({"prompt": text, "add_special_tokens": False})

    def template(self) -> str:
        return template_name(self._render)

    def _of_prompt(self, prompt: Prompt) -> list[int]:
        request = self._writer.write(prompt)
        fields = {name: request[name] for name in _OF_THE_PROMPT if name in request}
        return self._tokenize(fields | {"add_generation_prompt": True})

    def _of_reply(self, reply: Reply) -> list[int]:
        if reply.token_ids:
            return reply.token_ids[:-1]
        ids = self.of_text(text) if (text := written_out(reply.message)) else []
        return ids[:-1] if reply.cut_off else ids

    def _tokenize(self, fields: dict[str, Any]) -> list[int]:
        body = {"model": self._weak.model} | fields
        return self._server.post("../tokenize", body, lambda r: list(r.json()["tokens"]))

    def _render(self, prompt: Prompt) -> str:
        body = {"model": self._weak.model, "tokens": self._of_prompt(prompt)}
        return self._server.post("../detokenize", body, lambda r: str(r.json()["prompt"]))


def weights_of(card: dict[str, Any]) -> str:
    """What a listed model is, under whatever alias it is served."""
    return str(card.get("root") or card["id"])
