"""What vendors' docs say that their models refuse. The rest is learned from a first refusal."""

import re
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import urlsplit

from escalate._chat.apis import ApiName

REASONING_ROOM = 16384
"""The default limit for a model that thinks before it answers, since its thinking counts too."""

_ALL = frozenset({"temperature", "top_p", "seed"})
_SEED = frozenset({"seed"})


@dataclass(frozen=True)
class Habits:
    unsent: frozenset[str] = frozenset()
    """Fields that it may refuse, so that they go only where the job or the agent asks."""
    reasons: bool = False
    most_n: int | None = None
    limit_name: str | None = None
    """The one of Chat's two names for the limit that it takes, if it does not take both."""


_MISTRAL = Habits(frozenset({"seed", "stream_options"}), limit_name="max_tokens")
_BY_NAME = {
    r"(openai[/.-])?(o\d|gpt-[5-9]|codex)": Habits(_ALL, True, 8, "max_completion_tokens"),
    r"(\S*anthropic[/.])?claude-(fable|mythos|[a-z]+-([5-9]|latest))": Habits(_ALL, True, 1),
    r"(\S*anthropic[/.])?claude": Habits(_ALL, most_n=1),
    r"(google/|models/)?gemini-(1|2\.0)": Habits(_SEED, most_n=8),
    r"(google/|models/)?gemini-2": Habits(_SEED, True, 8),
    r"(google/|models/)?gemini": Habits(_ALL, True, 1),
    r"(deepseek/)?deepseek-(reasoner|flash|pro\b|v[4-9])": Habits(_ALL, True, 1, "max_tokens"),
    r"deepseek-chat": Habits(most_n=1, limit_name="max_tokens"),
    r"kimi-k(2\.[5-9]|2-thinking|[3-9])": Habits(_ALL, True, 1),
    r"kimi-|moonshot-v": Habits(most_n=5),
    r"magistral-.*latest": replace(_MISTRAL, reasons=True),
    r"[a-z]+[sx]tral-.*latest": _MISTRAL,
    r"(x-ai/)?grok-(3-mini|code|[4-9])(?!.*non-reasoning)": Habits(reasons=True),
    r".*(gpt-oss|deepseek-r1|qwq|magistral|thinking)": Habits(reasons=True),
    r"(z-ai/)?glm-(4\.[5-9]|[5-9])|(?-i:moonshotai/kimi-k(2\.[5-9]|[3-9]))": Habits(reasons=True),
}
"""The first that matches the start of a model's name."""
_BY_HOST = {
    ".openai.com": Habits(limit_name="max_completion_tokens"),
    ".openai.azure.com": Habits(limit_name="max_completion_tokens"),
    ".mistral.ai": _MISTRAL,
    ".groq.com": Habits(most_n=1),
    ".deepseek.com": Habits(most_n=1, limit_name="max_tokens"),
}


@cache
def habits_of(model: str, url: str, api: ApiName) -> Habits:
    host = urlsplit(url).hostname or ""
    named = (habits for name, habits in _BY_NAME.items() if re.match(name, model, re.IGNORECASE))
    hosted = (habits for end, habits in _BY_HOST.items() if host.endswith(end))
    habits, of_host = next(named, Habits()), next(hosted, Habits())
    return Habits(
        habits.unsent | of_host.unsent | (_ALL if api == "messages" else set()),
        habits.reasons,
        1 if api != "chat" else of_host.most_n or habits.most_n,
        of_host.limit_name or habits.limit_name,
    )
