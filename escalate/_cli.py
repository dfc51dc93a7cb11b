"""The command line: the one place where environments meet collection."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from escalate._errors import EscalateError, needs_extra

app = typer.Typer(
    help="Learn where a weak model's agent should call the strong one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

JobName = Annotated[
    str,
    typer.Argument(metavar="JOB", help="A TOML file, or quickstart, bfcl, webshop or recorded."),
]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The run's folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. No value: its default."),
]


@app.command()
def run(job: JobName, out: Folder, overrides: Overrides = None) -> None:
    """Collect, fit, calibrate and evaluate. The same command resumes."""
    _run_stages(job, out, overrides, "collect", "fit", "eval")


@app.command()
def collect(job: JobName, out: Folder, overrides: Overrides = None) -> None:
    """Sample both models, and store their replies."""
    _run_stages(job, out, overrides, "collect")


@app.command()
def fit(job: JobName, out: Folder, overrides: Overrides = None) -> None:
    """Fit and calibrate the router on what is stored."""
    _run_stages(job, out, overrides, "fit")


@app.command("eval")
def evaluate(job: JobName, out: Folder, overrides: Overrides = None) -> None:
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


def _run_stages(name: str, folder: Path, overrides: list[str] | None, *stages: str) -> None:
    with _plain_errors():
        # Imported late, so that `--help` is quick and a missing extra is named.
        with needs_extra("collect"):
            from escalate.collect._job_file import read_job
            from escalate.collect._stages import run_stages
        from escalate.envs import load_environment

        job = read_job(name, overrides or ())
        environment = load_environment(job.environment, **job.environment_options)
        run_stages(job, environment, folder, stages)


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
