"""The command line: the one place where environments meet collection."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from escalate._budget import BURST
from escalate._errors import BadInput, EscalateError, needs_extra
from escalate._imports import import_named, names_code
from escalate._vllm import server_flags

if TYPE_CHECKING:
    from escalate.collect import Collector

app = typer.Typer(
    help="Learn where a weak model's agent should call the strong one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

JobName = Annotated[
    str | None,
    typer.Argument(
        metavar="JOB",
        help="A TOML file, or quickstart, bfcl, webshop or recorded. After collect mode, none.",
    ),
]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The run's folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. No value: its default."),
]
ModelName = Annotated[str | None, typer.Option(help="The default is the one that it lists.")]
Seconds = Annotated[float | None, typer.Option(metavar="SECONDS", help="How long to wait for it.")]
Price = Annotated[
    tuple[float, float],
    typer.Option(metavar="IN OUT", help="Of a million prompt tokens, and of reply tokens."),
]


@app.command()
def run(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Collect, fit, calibrate and evaluate. The same command resumes."""
    _run_stages(job, out, overrides, "collect", "fit", "eval")


@app.command()
def collect(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Sample both models, and store their replies."""
    _run_stages(job, out, overrides, "collect")


@app.command()
def fit(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Fit and calibrate the router on what is stored."""
    _run_stages(job, out, overrides, "fit")


@app.command("eval")
def evaluate(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Test the router, and write the report."""
    _run_stages(job, out, overrides, "eval")


@app.command()
def replay(
    env: Annotated[str, typer.Argument(metavar="ENV", help="bfcl or webshop.")],
    actions: Annotated[
        Path, typer.Argument(metavar="ACTIONS.jsonl", help='Rows of {"task", "actions"}.')
    ],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="WebShop's products.")] = None,
) -> None:
    """Play written-out replies, and print each episode's verdict and observations."""
    from escalate.envs._replay import replay

    with _plain_errors():
        for result in replay(env, actions, data):
            print(json.dumps(result))


@app.command()
def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or its router.")],
    weak: Annotated[str, typer.Option(metavar="URL", help="The weak model's base URL.")],
    strong: Annotated[str, typer.Option(metavar="URL", help="The strong model's base URL.")],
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
    """Route any agent's chat completions, as an OpenAI-compatible proxy."""
    with _plain_errors():
        with needs_extra("serve"):
            from escalate._serving import proxy
        from escalate._serving.guards import key_for
        from escalate._serving.opening import open_gateway
        from escalate._serving.settings import Routing

        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        key = key_for(host)
        sys.path.append(str(Path.cwd()))
        function = features if features and names_code(features) else None
        routing = Routing.of(
            weak=weak,
            strong=strong,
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
    settings: dict[str, object] = {"features.model": function} if function else {}
    for side, (prompt, reply) in prices.items():
        if prompt or reply:
            settings |= {f"{side}.input_price": prompt, f"{side}.output_price": reply}
    for key, equals, value in (override.partition("=") for override in overrides):
        if not equals:
            raise BadInput(f"--set takes key=value, such as strong.samples=2, not {key!r}.")
        settings[key.strip()] = value
    return settings


def _collector(
    folder: Path, share: float, max_strong_tokens: int | None, settings: dict[str, object]
) -> "Collector":
    from escalate.collect import Collector

    if max_strong_tokens is None:
        raise BadInput("Labels are strong replies. Cap what they cost with --max-strong-tokens.")
    folder = folder.parent if folder.is_file() else folder
    return Collector(folder, share=share, max_strong_tokens=max_strong_tokens, settings=settings)


@app.command("vllm-flags")
def vllm_flags(
    layer: Annotated[int, typer.Argument(min=1, help="From 1. Half the depth is a good choice.")],
) -> None:
    """Print the flags that make `vllm serve` return hidden states with its replies."""
    print(*server_flags(layer))


def _run_stages(name: str | None, folder: Path, overrides: list[str] | None, *stages: str) -> None:
    with _plain_errors():
        # Imported late, so that `--help` is quick and a missing extra is named.
        with needs_extra("collect"):
            from escalate.collect._job_file import read_job
            from escalate.collect._stages import run_stages
            from escalate.collect._traffic import JOB_FILE
        from escalate.envs import load_environment

        if not (name or (folder / JOB_FILE).exists()):
            raise BadInput(f"Name a JOB. There is none in {folder}, where collect mode leaves one.")
        job = read_job(name or str(folder / JOB_FILE), overrides or ())
        run_stages(job, load_environment, folder, stages)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (EscalateError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.", file=sys.stderr)
        raise typer.Exit(130) from None


def main() -> None:
    # By default torch's threads spin while they wait for each other, which makes a model
    # many times slower as soon as anything else wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    app(prog_name="escalate")
