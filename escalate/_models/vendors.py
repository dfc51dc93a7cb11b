"""What vendors' docs say that their models refuse. The rest is learned from a first refusal."""

import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from escalate._chat.apis.signed import ApiName

REASONING_ROOM = 16384
"""The default limit for a model that thinks before it answers, since its thinking counts too."""

_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")
_ALL = frozenset({"temperature", "top_p", "seed"})


@dataclass(frozen=True)
class Habits:
    unsent: frozenset[str] = frozenset()
    """Fields that it may refuse, so that they go only where the job or the agent asks."""
    reasons: bool = False
    most_n: int | None = None
    limit_name: str = "max_tokens"


_BY_NAME = {
    r"(openai/)?(o\d|gpt-[5-9]|codex)": Habits(_ALL, True, 8, "max_completion_tokens"),
    r"(anthropic[/.])?claude": Habits(_ALL, most_n=1),
    r"(google/|models/)?gemini-(?![12]\.0|1\.5)": Habits(_ALL, True, 8),
    r"(google/|models/)?gemini": Habits(frozenset({"seed"}), most_n=8),
    r"deepseek-(reasoner|v[4-9])": Habits(_ALL, True, 1),
    r"deepseek-chat": Habits(most_n=1),
    r"kimi-k(2\.[5-9]|2-thinking|[3-9])": Habits(_ALL, True, 1),
    r"grok-(3-mini|[4-9])|.*(gpt-oss|deepseek-r1|qwq|magistral|thinking)": Habits(reasons=True),
}
"""The first that matches the start of a model's name."""
_BY_HOST = {
    "api.mistral.ai": Habits(frozenset({"seed"})),
    "api.groq.com": Habits(most_n=1),
}


@cache
def habits_of(model: str, url: str, api: ApiName) -> Habits:
    host = urlsplit(url).hostname or ""
    named = (habits for name, habits in _BY_NAME.items() if re.match(name, model, re.IGNORECASE))
    habits, of_host = next(named, Habits()), _BY_HOST.get(host, Habits())
    return Habits(
        habits.unsent | of_host.unsent | (_ALL if api == "messages" else set()),
        habits.reasons,
        1 if api != "chat" else of_host.most_n or habits.most_n,
        "max_completion_tokens" if host.endswith(_OPENAI_HOSTS) else habits.limit_name,
    )
