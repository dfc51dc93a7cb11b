"""Routed episodes with their words put back, for the report's browser."""

from collections.abc import Iterator, Sequence
from typing import Any

from escalate._chat.messages import Message, Side, text_of, written_out
from escalate.collect._eval.results import RoutedEpisode, RoutedStep
from escalate.collect._store.store import Store

MAX_CHARACTERS = 2000
"""Of a prompt or a reply. The store has it whole."""


def transcripts(store: Store, episodes: Sequence[RoutedEpisode]) -> Iterator[dict[str, Any]]:
    for episode in episodes:
        steps = [_step(store, step) for step in episode.steps]
        yield vars(episode) | {"steps": steps}


def _step(store: Store, step: RoutedStep) -> dict[str, Any]:
    def reply(side: Side, sample: int) -> str | None:
        stored = store.replies(step.state, side).get(sample)
        return _shortened(written_out(stored.message)) if stored else None

    return {
        "shown": _shortened(_latest(store.state(step.state).prompt.messages)),
        "weak": reply("weak", step.weak_sample),
        "strong": reply("strong", step.strong_sample),
        **{
            name: getattr(step.decision, name) for name in ("score", "tau", "answered_by", "reason")
        },
    }


def _latest(messages: list[Message]) -> str:
    """What the model has been told since it last spoke."""
    spoke = [n for n, m in enumerate(messages) if m.get("role") in ("assistant", "system")]
    return "\n".join(map(text_of, messages[max(spoke, default=-1) + 1 :]))


def _shortened(text: str) -> str:
    half, extra = MAX_CHARACTERS // 2, len(text) - MAX_CHARACTERS
    return text if extra <= 0 else f"{text[:half]}\n[{extra:,} characters left out]\n{text[-half:]}"
