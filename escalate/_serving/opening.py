"""Puts a gateway together, and checks what can be checked before the first request."""

from collections.abc import Callable
from pathlib import Path

from escalate._base.console import log
from escalate._base.errors import BadInput
from escalate._base.loop import wait_for
from escalate._chat.messages import SIDES, Body, Side
from escalate._features import weights_of
from escalate._models import SAMPLING, Fault, ServedSettings, is_among, unavailable
from escalate._policy import Decision, Deployment, Observer, Overruling, Policy
from escalate._serving.gateway import Gateway
from escalate._serving.settings import Routing
from escalate._serving.upstream import Upstream
from escalate._vllm import FIELD

_SMALL_ENCODER = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "layer": 0.75, "window": 256}
"""For a server that gives no states. A second copy of its model may not fit, or not be had."""
_OF_REQUESTS = {*SAMPLING, "stop", "tool_format", "omit", "extra_body"}


def open_gateway(
    path: Path,
    routing: Routing,
    observer: Observer | None = None,
    on_decision: Callable[[Decision], object] | None = None,
) -> Gateway:
    deployment = Deployment.at(path, collecting=observer is not None)
    header = deployment.header
    weak, strong = (_upstream(side, deployment, routing) for side in SIDES)
    for upstream in weak, strong:
        _look_up(upstream, required=observer is not None)
    if header and header.strong and header.strong.is_sampled and strong.model:
        _warn_of_another(strong.model, header.strong.model)

    # A server may know the router's model by an alias.
    card = weak.writer.card
    is_alias = card and header and not is_among(str(weak.model), header.names)
    vouched = weights_of(card) if is_alias else weak.model
    served = weak.settings.model_copy(update={"timeout": routing.features_timeout, "attempts": 1})
    function = routing.features or deployment.feature_function()
    fitted = deployment.open(served, vouched, routing.features_url, function)
    pacer = deployment.pacer(routing.budget, routing.adapt, routing.cap, routing.burst)

    if observer:
        known, advised = _known(routing, weak, strong), _advised(deployment, weak)
        labelled = observer._attach(header.fitted_on if header else None, known, advised)
        for upstream in () if header else (weak, strong):
            upstream.use(ServedSettings.of(labelled[upstream.side], SAMPLING))
    overruling = Overruling({"weak": weak.settings, "strong": strong.settings})
    policy = Policy(fitted, pacer, overruling, observer, on_decision, routing.uncapped_fallback)
    return Gateway(policy, weak, strong)


def _upstream(side: Side, deployment: Deployment, routing: Routing) -> Upstream:
    settings = deployment.model(side, getattr(routing, side))
    if not settings.url:
        raise BadInput(
            f"No job in {deployment.path} gives the {side} model's URL. "
            f"Give it with --{side}, or for a client, {side}=."
        )
    expected = [settings.model]
    if api := getattr(routing, f"{side}_api"):
        settings = settings.model_copy(update={"api": api})
    if side == "strong":
        settings = settings.model_copy(update={"omit": [*settings.omit, *routing.strong_omit]})
    elif deployment.header:
        expected = deployment.header.names
    model, timeout = getattr(routing, f"{side}_model"), getattr(routing, f"{side}_timeout")
    return Upstream(side, settings, model, timeout, expected)


def _look_up(upstream: Upstream, required: bool) -> None:
    try:
        wait_for(upstream.look_up())
    except Fault as fault:
        error = unavailable(fault, upstream.connection)
        if required:
            raise error from None
        log.warning("%s Until then, it is asked again with each request.", error)


def _warn_of_another(served: str, fitted: str) -> None:
    if not is_among(served, [fitted]):
        log.warning(
            "The router was fitted for the strong model %r. %r is sent the same settings, and "
            "the report may not hold for it.",
            *(fitted, served),
        )


def _known(routing: Routing, weak: Upstream, strong: Upstream) -> Body:
    """The job settings that serving has settled."""
    known = {
        "strong.omit": list(routing.strong_omit),
        "features.url": routing.features_url,
        "budget": routing.budget,
    }
    for upstream in weak, strong:
        known[f"{upstream.side}.model"] = upstream.model
        known[f"{upstream.side}.url"] = upstream.url
        known[f"{upstream.side}.api"] = upstream.settings.api
        known[f"{upstream.side}.api_key_env"] = upstream.settings.api_key_env
    return {key: value for key, value in known.items() if value}


def _advised(deployment: Deployment, weak: Upstream) -> Body:
    """What a new folder's job starts from: labels are asked for as served steps are."""
    card = weak.writer.card
    advised: Body = {"features": {"plugin": True} if FIELD in card else _SMALL_ENCODER}
    if deployment.job:
        advised["features"] = deployment.job.features.model_dump(exclude_defaults=True)
    if card.get("owned_by") == "vllm" and weak.settings.api == "chat":
        advised["weak.logprobs"] = True
    for side in SIDES:
        if settings := getattr(deployment.header, side, None):
            names = _OF_REQUESTS - set(settings.left_open)
            if side == "strong" and settings.temperature == 0:
                names -= {"temperature"}  # Episodes are served greedily, but g needs variety.
            advised[side] = settings.model_dump(include=names, exclude_defaults=True)
    return advised
