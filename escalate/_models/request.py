"""The request that a model is sent. Collection, evaluation and serving all build it here.

A field's value is the agent's if it gave one, and otherwise the job's. `omit` overrules both.
"""

from dataclasses import replace
from urllib.parse import urlsplit

from escalate._chat.confidence import TOP_LOGPROBS
from escalate._chat.messages import Body, Prompt
from escalate._chat.options import LIMITS, SHAPING, limit_in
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
_TOOL_FIELDS = ("tool_choice", "parallel_tool_calls")


def chat_request(prompt: Prompt, settings: ModelSettings, card: Body) -> Body:
    """`card` is the model's entry in its server's list, if it has one."""
    own, asked = job_fields(settings, card), dict(prompt.options or {})
    if limit := limit_in(asked):
        # It takes the place of the job's, under the name that this server is known to take.
        names = (n for fields in (settings.extra_body, asked) for n in LIMITS if n in fields)
        name = next(names)
        name = name if name in settings.extra_body else _limit_name(settings, name)
        own, asked = (_without(fields, *LIMITS) for fields in (own, asked))
        asked[name] = limit
    for name in own.keys() & asked.keys():
        if isinstance(own[name], dict) and isinstance(asked[name], dict):
            asked[name] = own[name] | asked[name]
    shown = with_signatures(prompt) if shows_signatures(prompt, settings) else prompt
    tools = {"tools": shown.tools} if shown.tools else {}
    body: Body = {"model": settings.model, "messages": shown.messages} | tools | own | asked
    if settings.logprobs:
        body |= {"logprobs": True, "top_logprobs": max(TOP_LOGPROBS, body.get("top_logprobs", 0))}
    return _without(body, *settings.omit, *_TOOL_FIELDS * shows_signatures(prompt, settings))


def job_fields(settings: ModelSettings, card: Body) -> Body:
    """What the job adds to every request."""
    fields = settings.sampling
    if "max_tokens" in fields:
        fields[_limit_name(settings, "max_tokens")] = fields.pop("max_tokens")
    neutral = _NEUTRAL.get(str(card.get("owned_by")), {}) if "temperature" in fields else {}
    return fields | neutral | settings.extra_body


def for_strong(prompt: Prompt, weak: ModelSettings) -> Prompt:
    """Without the fields that are the weak model's alone."""
    withheld = _SELF_HOSTED | weak.extra_body.keys() - {*SHAPING, *LIMITS}
    return replace(prompt, options=_without(prompt.options or {}, *withheld))


def shows_signatures(prompt: Prompt, settings: ModelSettings) -> bool:
    return settings.tool_format == "signatures" and bool(prompt.tools)


def _limit_name(settings: ModelSettings, usual: str) -> str:
    host = urlsplit(settings.url or "").hostname or ""
    is_openai = host.endswith((".openai.com", ".openai.azure.com"))
    return "max_completion_tokens" if is_openai else usual


def _without(fields: Body, *names: str) -> Body:
    return {name: value for name, value in fields.items() if name not in names}
