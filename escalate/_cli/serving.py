"""The commands that start the proxy, and the server behind it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from escalate._base.errors import BadInput, needs_extra
from escalate._base.imports import import_named, look_in, names_code
from escalate._cli.shared import Overrides, plain_errors
from escalate._policy import BURST
from escalate._vllm import server_flags

if TYPE_CHECKING:
    from escalate.collect import Collector

BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Its base URL. The default is the job's.")
]
ApiOption = Annotated[
    str | None, typer.Option(metavar="API", help="What it speaks: chat, responses or messages.")
]
ModelName = Annotated[str | None, typer.Option(help="The default is the job's, or the only one.")]
Seconds = Annotated[float | None, typer.Option(metavar="SECONDS", help="How long to wait for it.")]
Price = Annotated[
    tuple[float, float],
    typer.Option(metavar="IN OUT", help="Of a million prompt tokens, and of reply tokens."),
]


def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or its router.")],
    weak: BaseUrl = None,
    strong: BaseUrl = None,
    weak_api: ApiOption = None,
    strong_api: ApiOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8400,
    host: Annotated[str, typer.Option(help="Past loopback, it needs a key.")] = "127.0.0.1",
    budget: Annotated[float | None, typer.Option(help="The share of steps to escalate.")] = None,
    adapt: Annotated[bool, typer.Option(help="Move tau to spend the budget.")] = True,
    cap: Annotated[bool, typer.Option(help="Never pass the budget by over a burst.")] = True,
    burst: Annotated[int, typer.Option(help="Strong calls that may be saved up.")] = BURST,
    uncapped_fallback: Annotated[
        bool, typer.Option("--uncapped-fallback", help="Pass the cap while the weak side is down.")
    ] = False,
    weak_model: ModelName = None,
    strong_model: ModelName = None,
    features: Annotated[
        str | None, typer.Option(metavar="URL|MODULE:NAME", help="A pooling server or a function.")
    ] = None,
    weak_timeout: Seconds = None,
    strong_timeout: Seconds = None,
    features_timeout: Seconds = None,
    strong_omit: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="One that the strong side refuses.")
    ] = None,
    weak_price: Price = (0, 0),
    strong_price: Price = (0, 0),
    max_requests: Annotated[int, typer.Option(min=1, help="More in flight get a 429.")] = 400,
    share: Annotated[
        float | None, typer.Option("--collect", metavar="SHARE", help="Label this share of steps.")
    ] = None,
    max_strong_tokens: Annotated[int | None, typer.Option(help="What labels may cost.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Collect into another.")] = None,
    overrides: Overrides = None,
) -> None:
    """Route any agent, as a proxy for Chat Completions, Responses and Messages."""
    with plain_errors():
        with needs_extra("serve"):
            from escalate._serving import proxy
        from escalate._serving.guards import key_for
        from escalate._serving.opening import open_gateway
        from escalate._serving.settings import Routing

        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        key = key_for(host)
        look_in([])
        function = features if features and names_code(features) else None
        routing = Routing.of(
            weak=weak,
            strong=strong,
            weak_api=weak_api,
            strong_api=strong_api,
            budget=budget,
            adapt=adapt,
            cap=cap,
            burst=burst,
            uncapped_fallback=uncapped_fallback,
            weak_model=weak_model,
            strong_model=strong_model,
            features=function and import_named(function),
            features_url=None if function else features,
            weak_timeout=weak_timeout,
            strong_timeout=strong_timeout,
            features_timeout=features_timeout,
            strong_omit=strong_omit,
        )
        prices = {"weak": weak_price, "strong": strong_price}
        collector = None
        if share is not None:
            settings = _collect_settings(function, prices, overrides or [])
            collector = _collector(out or folder, share, max_strong_tokens, settings)
        elif max_strong_tokens is not None or out or overrides:
            raise BadInput("--max-strong-tokens, --out and --set go with --collect SHARE.")
        try:
            gateway = open_gateway(folder, routing, collector)
            proxy.serve(proxy.app_for(gateway, key, max_requests, prices), host, port)
        finally:
            if collector:
                collector.close(finish=False)


def _collect_settings(
    function: str | None, prices: dict[str, tuple[float, float]], overrides: list[str]
) -> dict[str, object]:
    with needs_extra("collect"):
        from escalate.collect._job import from_flags

    settings: dict[str, object] = {"features.model": function} if function else {}
    for side, (prompt, reply) in prices.items():
        if prompt or reply:
            settings |= {f"{side}.input_price": prompt, f"{side}.output_price": reply}
    return settings | from_flags(overrides)


def _collector(
    folder: Path, share: float, max_strong_tokens: int | None, settings: dict[str, object]
) -> "Collector":
    from escalate.collect import Collector

    if max_strong_tokens is None:
        raise BadInput("Labels are strong replies. Cap what they cost with --max-strong-tokens.")
    folder = folder.parent if folder.is_file() else folder
    return Collector(folder, share=share, max_strong_tokens=max_strong_tokens, settings=settings)


def vllm_flags(
    layer: Annotated[int, typer.Argument(min=1, help="From 1. Half the depth is a good choice.")],
) -> None:
    """Print the flags that make `vllm serve` return hidden states with its replies."""
    print(*server_flags(layer))
