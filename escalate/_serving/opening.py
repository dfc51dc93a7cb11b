"""Puts a gateway together, and checks what can be checked before the first request."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from escalate._base.errors import Unavailable
from escalate._features.tokens import weights_of
from escalate._policy.decision import Decider, Decision, Observer, router_at
from escalate._policy.judge import Deployment, is_among
from escalate._serving.gateway import Gateway
from escalate._serving.settings import Routing
from escalate._serving.upstream import Upstream
from escalate._serving.wire import Body
from escalate._vllm import FIELD

_log = logging.getLogger("escalate")


def open_gateway(
    path: Path,
    routing: Routing,
    observer: Observer | None = None,
    on_decision: Callable[[Decision], object] | None = None,
) -> Gateway:
    router = router_at(path, collecting=observer is not None)
    names = router[1].names if router else []
    weak = Upstream(routing.weak, "weak", routing.weak_model, routing.weak_timeout, names)
    strong = Upstream(routing.strong, "strong", routing.strong_model, routing.strong_timeout)
    card, _ = (_looked_up(side, required=observer is not None) for side in (weak, strong))
    # A server may know the router's model by an alias.
    is_known = not weak.model or is_among(weak.model, names)
    where = Deployment(
        weak_model=weak.model if is_known else weights_of(card),
        served_as=weak.model,
        weak_url=weak.url,
        features_url=routing.features_url,
        features=routing.features,
        timeout=routing.features_timeout,
        attempts=1,
    )
    pacing = (routing.budget, routing.adapt, routing.cap, routing.burst)
    decider = Decider.open(router, where, *pacing, observer, on_decision)
    if observer:
        known = {
            "weak": {"model": weak.model, "url": weak.url},
            "strong": {"model": strong.model, "url": strong.url},
            "strong.omit": routing.strong_omit,
            "features.url": routing.features_url,
            "budget": routing.budget,
        }
        advised = {
            "features.plugin": FIELD in card,
            "weak.logprobs": card.get("owned_by") == "vllm",
        }
        observer._attach(router[1].fitted_on if router else None, _set(known), _set(advised))
    return Gateway(decider, weak, strong, routing)


def _set(settings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value}


def _looked_up(upstream: Upstream, required: bool) -> Body:
    try:
        return upstream.look_up()
    except Unavailable as error:
        if required:
            raise
        _log.warning("%s Until then, it is asked again with each request.", error)
        return {}
