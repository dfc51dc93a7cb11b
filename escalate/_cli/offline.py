"""The commands that run jobs and environments."""

import json
from pathlib import Path
from typing import Annotated

import typer

from escalate._base.errors import needs_extra
from escalate._cli.shared import Overrides, plain_errors

JobName = Annotated[
    str | None,
    typer.Argument(
        metavar="JOB",
        help="A TOML file, or quickstart, bfcl, webshop or recorded. Or none, for the folder's.",
    ),
]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The run's folder.")]


def run(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Collect, fit, calibrate and evaluate. The same command resumes."""
    _run_stages(job, out, overrides, "collect", "fit", "eval")


def collect(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Sample both models, and store their replies."""
    _run_stages(job, out, overrides, "collect")


def fit(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Fit and calibrate the router on what is stored."""
    _run_stages(job, out, overrides, "fit")


def evaluate(out: Folder, job: JobName = None, overrides: Overrides = None) -> None:
    """Test the router, and write the report."""
    _run_stages(job, out, overrides, "eval")


def replay(
    env: Annotated[str, typer.Argument(metavar="ENV", help="bfcl or webshop.")],
    actions: Annotated[
        Path, typer.Argument(metavar="ACTIONS.jsonl", help='Rows of {"task", "actions"}.')
    ],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="WebShop's products.")] = None,
) -> None:
    """Play written-out replies, and print each episode's verdict and observations."""
    from escalate.envs._replay import replay

    with plain_errors():
        for result in replay(env, actions, data):
            print(json.dumps(result))


def _run_stages(name: str | None, folder: Path, overrides: list[str] | None, *stages: str) -> None:
    with plain_errors():
        # Imported late, so that `--help` is quick and a missing extra is named.
        with needs_extra("collect"):
            from escalate.collect._stages.command import run_stages
        from escalate.envs import load_environment

        run_stages(name, overrides or (), load_environment, folder, stages)
