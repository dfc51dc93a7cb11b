"""The request that a model is sent. Collection, evaluation and serving all build it here.

A field's value is the agent's if it gave one, and otherwise the job's. `omit` overrules both.
"""

import re
from dataclasses import replace

from escalate._base.console import log
from escalate._chat.apis.client import ClientRequest
from escalate._chat.apis.middle import without
from escalate._chat.apis.signed import Party
from escalate._chat.confidence import TOP_LOGPROBS
from escalate._chat.messages import Body, Prompt, Side
from escalate._chat.options import LIMITS, SHAPING, limit_in
from escalate._models.faults import Fault
from escalate._models.settings import ModelSettings
from escalate._models.signatures import with_signatures

# These servers fill in what a request omits, and a `top_k` of 1 would make g silently 0.
# Hosted APIs refuse fields that they do not know, so nobody else is sent them.
_NEUTRAL: dict[str, Body] = {
    "vllm": {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0, "return_token_ids": True},
    "llamacpp": {"top_k": 0, "min_p": 0.0},
}
_SELF_HOSTED = {
    *("chat_template", "chat_template_kwargs", "add_generation_prompt", "skip_special_tokens"),
    *("top_k", "min_p", "typical_p", "repetition_penalty", "repeat_penalty", "length_penalty"),
    *("min_tokens", "ignore_eos", "stop_token_ids", "include_stop_str_in_output", "bad_words"),
    *("structured_outputs", "guided_choice", "guided_json", "guided_regex", "guided_grammar"),
    *("return_token_ids", "hidden_states", "prompt_logprobs", "cache_salt", "cache_prompt"),
}
"""Fields for the weak model's own server, which a hosted API would refuse."""
_DISPENSABLE = ("seed", "top_p", "temperature")
_TOOL_FIELDS = ("tool_choice", "parallel_tool_calls")


class RequestWriter:
    """For one model. It learns from a refusal what else that model does not take."""

    def __init__(self, settings: ModelSettings, side: Side) -> None:
        self.settings, self._side = settings, side
        self.card: Body = {}
        """The model's entry in its server's list, if it has one."""
        self._refused: set[str] = set()

    @property
    def party(self) -> Party:
        return Party(self._side, self.settings.api, self.settings.model, self.settings.url or "")

    def write(self, prompt: Prompt, stream: bool = False) -> Body:
        """Raises `BadRequest` for what this model's API cannot carry."""
        settings, unwanted = self.settings, [*self.settings.omit, *self._refused]
        if shows_signatures(prompt, settings):
            options = without(prompt.options or {}, _TOOL_FIELDS)
            prompt = replace(with_signatures(prompt), options=options)
        client = ClientRequest.of(prompt)
        fields = self._fields(client.carried(prompt.options or {}, settings.api))
        body = client.for_side(self.party, without(fields, unwanted), stream)
        return without(body, [*unwanted, *["tools"] * (not body.get("tools"))])

    def learn(self, fault: Fault, sent: Body, prompt: Prompt) -> bool:
        """Whether it was refused for a field that it can do without, and is worth sending again."""
        if fault.status not in (400, 422):
            return False
        words = f"{fault.param} {fault.reason}"
        if "max_tokens" in sent and "max_completion_tokens" in words and fault.is_beyond_the_model:
            self._refused.add("max_tokens")
            return self.settings.api == "chat"
        # An agent's own mistake is the agent's to hear of, and the weak model is asked first.
        asked = (prompt.options or {}).keys() - {"seed"} if self._side == "weak" else ()
        for name in _DISPENSABLE:
            is_needed = name in asked or self.settings.insists_on(name)
            if name in sent and re.search(rf"\b{name}\b", words) and not is_needed:
                if name not in self._refused:
                    log.warning("%s So it is no longer sent %s.", fault, name)
                self._refused.add(name)
                return True
        return False

    def _fields(self, asked: Body) -> Body:
        settings = self.settings
        own = job_fields(settings)
        if "temperature" in own and settings.api == "chat":
            own = _NEUTRAL.get(str(self.card.get("owned_by")), {}) | own
        if limit := limit_in(asked):
            # It takes the place of the job's, under the name that this server is known to take.
            name = next(n for fields in (settings.extra_body, asked) for n in LIMITS if n in fields)
            own, asked = without(own, LIMITS), without(asked, LIMITS) | {name: limit}
        for name in own.keys() & asked.keys():
            if isinstance(own[name], dict) and isinstance(asked[name], dict):
                asked[name] = own[name] | asked[name]
        fields = own | asked
        is_renamed = settings.habits.limit_name != "max_tokens" or "max_tokens" in self._refused
        if is_renamed and settings.api == "chat" and "max_tokens" in fields:
            fields.setdefault("max_completion_tokens", fields.pop("max_tokens"))
        if settings.logprobs:
            top = max(TOP_LOGPROBS, fields.get("top_logprobs", 0))
            fields |= {"logprobs": True, "top_logprobs": top}
        return fields


def job_fields(settings: ModelSettings) -> Body:
    """What the job adds to every request."""
    return settings.sampling | settings.extra_body


def for_strong(prompt: Prompt, weak: ModelSettings) -> Prompt:
    """Without the fields that are the weak model's alone."""
    withheld = _SELF_HOSTED | weak.extra_body.keys() - {*SHAPING, *LIMITS}
    return replace(prompt, options=without(prompt.options or {}, withheld))


def shows_signatures(prompt: Prompt, settings: ModelSettings) -> bool:
    return settings.tool_format == "signatures" and bool(prompt.tools)
