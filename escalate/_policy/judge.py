"""A router file at work: its feature source opened and checked, and a score for each weak reply."""

import re
from dataclasses import dataclass, field, replace

from escalate._base.breaker import Breaker
from escalate._base.errors import BadInput, GaveUp, RouterMismatch, Unavailable
from escalate._base.settings import checked_url
from escalate._chat.completion import Completion, Features
from escalate._chat.messages import Prompt
from escalate._features.backend import FeatureSource
from escalate._features.function import FeatureFunction, FunctionFeatures
from escalate._features.opening import open_features
from escalate._features.parts import parts_of
from escalate._features.settings import source_of
from escalate._models.settings import UNNAMED
from escalate._router.file import RouterHeader
from escalate._router.scorer import Scorer

_REFIT = "Use what the router was fitted on, or fit a router for these."


@dataclass(frozen=True)
class Deployment:
    """What differs from the job that made the router."""

    weak_model: str | None = None
    """The caller's word for which model the weak one is."""
    served_as: str | None = None
    """Its server's name for it."""
    weak_url: str | None = None
    features_url: str | None = None
    features: FeatureFunction | None = None
    timeout: float = 60
    attempts: int = 2
    """An agent is waiting, so a source that is down must fail soon."""


@dataclass(frozen=True)
class Judge:
    scorer: Scorer
    header: RouterHeader
    source: FeatureSource
    weak_names: list[str] | None = None
    """The names that a weak reply may bear, unless the caller has vouched for the model."""
    breaker: Breaker = field(default_factory=Breaker)

    @classmethod
    def open(cls, scorer: Scorer, header: RouterHeader, where: Deployment) -> "Judge":
        names = None if header.weak.model == UNNAMED else header.names
        if where.weak_model and names:
            require_model(where.weak_model, names)
        source = _open_source(header, where)
        header.spec.require(source.spec, _REFIT)
        return cls(scorer, header, source, None if where.weak_model else names)

    def score(self, prompt: Prompt, weak: Completion) -> float:
        """That of the first weak reply."""
        if weak.model and self.weak_names:
            require_model(weak.model, self.weak_names)
        first = weak.replies[:1]
        features = weak.features or self._read(prompt, replace(weak, replies=first))
        return self.scorer.score(parts_of(prompt, first, features, self.scorer.inputs))

    def has_features(self, weak: Completion) -> bool:
        """Whether they came with the reply, so that scoring it waits for nothing."""
        return self.header.spec.source == "plugin" and "vectors" in (weak.hidden_states or ())

    def _read(self, prompt: Prompt, weak: Completion) -> Features:
        if self.has_features(weak):
            return self.source.read(prompt, weak)
        started = self.breaker.admit()
        try:
            features = self.source.read(prompt, weak)
        except (GaveUp, Unavailable) as error:
            self.breaker.failed(started, error)
            raise
        self.breaker.succeeded()
        return features


def is_among(name: str, known: list[str]) -> bool:
    # Hosted APIs answer a request for `gpt-5-mini` as `gpt-5-mini-2025-08-07`.
    return name in known or re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name) in known


def require_model(name: str, known: list[str]) -> None:
    if not is_among(name, known):
        raise RouterMismatch(
            f"This router was fitted for the weak model {known[0]!r}, not {name!r}. "
            "Run a job with that model to fit a router for it."
        )


def _open_source(header: RouterHeader, where: Deployment) -> FeatureSource:
    spec, features = header.spec, header.features
    if where.features or where.features_url:
        spec.require(replace(spec, source="function" if where.features else "pooling"), _REFIT)
    if where.features:
        return FunctionFeatures(where.features, spec.model)
    if source_of(features, header.weak) == "function":
        # A router file is data: it never gets to choose code to import.
        raise BadInput(f"This router was fitted on {spec.model}. Pass that function as `features`.")
    moved: dict[str, object] = {"attempts": where.attempts, "timeout": where.timeout}
    if where.weak_url and spec.source in ("pooling", "plugin"):
        moved |= {"url": checked_url(where.weak_url), "model": where.served_as or header.weak.model}
    if where.features_url:
        features = features.model_copy(update={"url": checked_url(where.features_url)})
    return open_features(features, header.weak.model_copy(update=moved))
