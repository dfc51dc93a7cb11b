"""From a weak reply to a decision."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from escalate._completion import Completion, FeatureSource
from escalate._errors import BadInput, RouterMismatch
from escalate._features import open_features, source_of
from escalate._features.function import FeatureFunction, FunctionFeatures
from escalate._messages import Prompt
from escalate._method import escalates
from escalate._router_file import RouterHeader, read_router
from escalate._scorer import Scorer, parts_of
from escalate._settings import UNNAMED, checked_url

_REFIT = "Use what the router was fitted on, or fit a router for these."


@dataclass(frozen=True)
class Decision:
    """Who answered one step, and why. `score` is None if the features could not be had."""

    score: float | None
    tau: float
    answered_by: Literal["weak", "strong"]
    reason: Literal["kept", "escalated", "strong_failed", "features_failed"]
    error: Exception | None = None


@dataclass(frozen=True)
class Decider:
    scorer: Scorer
    source: FeatureSource
    tau: float
    weak_names: list[str] | None
    """The names that a weak reply may bear, unless the caller has vouched for the model."""

    @classmethod
    def open(
        cls,
        path: Path,
        budget: float | None,
        weak_model: str | None,
        weak_url: str | None,
        features_url: str | None,
        features: FeatureFunction | None,
    ) -> "Decider":
        scorer, header = read_router(path)
        tau = scorer.router.tau(header.budget if budget is None else budget)
        names = [header.weak.model, *header.weak_names]
        named = header.weak.model != UNNAMED
        if weak_model and named:
            require_model(weak_model, names)
        source = _open_source(header, weak_url, features_url, features)
        header.spec.require(source.spec, _REFIT)
        return cls(scorer, source, tau, names if named and not weak_model else None)

    def decide(self, prompt: Prompt, weak: Completion) -> Decision:
        """Whether the first weak reply stands. A feature source that is down keeps it."""
        if weak.model and self.weak_names:
            require_model(weak.model, self.weak_names)
        first = replace(weak, replies=weak.replies[:1])
        try:
            features = weak.features or self.source.read(prompt, first)
            score = self.scorer.score(parts_of(prompt, first.replies, features, self.scorer.inputs))
        except RouterMismatch:
            raise
        except Exception as error:
            return Decision(None, self.tau, "weak", "features_failed", error)
        if escalates(score, self.tau):
            return Decision(score, self.tau, "strong", "escalated")
        return Decision(score, self.tau, "weak", "kept")


def require_model(name: str, known: list[str]) -> None:
    # Hosted APIs answer a request for `gpt-5-mini` as `gpt-5-mini-2025-08-07`.
    if name not in known and re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name) not in known:
        raise RouterMismatch(
            f"This router was fitted for the weak model {known[0]!r}, not {name!r}. "
            "Run a job with that model to fit a router for it."
        )


def _open_source(
    header: RouterHeader,
    weak_url: str | None,
    features_url: str | None,
    function: FeatureFunction | None,
) -> FeatureSource:
    spec = header.spec
    if function or features_url:
        spec.require(replace(spec, source="function" if function else "pooling"), _REFIT)
    if function:
        return FunctionFeatures(function, spec.model)
    if source_of(header.features, header.weak) == "function":
        # A router file is data: it never gets to choose code to import.
        raise BadInput(f"This router was fitted on {spec.model}. Pass that function as `features`.")
    weak, features = header.weak, header.features
    if weak_url and spec.source == "pooling":
        weak = weak.model_copy(update={"url": checked_url(weak_url)})
    if features_url:
        features = features.model_copy(update={"url": checked_url(features_url)})
    # An agent is waiting, so a source that is down must fail soon.
    return open_features(features, weak.model_copy(update={"attempts": 2, "timeout": 60.0}))
