"""Runs the stages that a command asks for."""

from collections.abc import Collection
from pathlib import Path

from escalate._environment import Environment
from escalate._errors import BadInput
from escalate._router_file import FILE_NAME as ROUTER_FILE
from escalate.collect._collector import collect
from escalate.collect._evaluation import evaluate
from escalate.collect._fitting import fit
from escalate.collect._job import Job
from escalate.collect._report import summary
from escalate.collect._run import open_run
from escalate.collect._store import FILE_NAME as STORE_FILE


def run_stages(job: Job, environment: Environment, folder: Path, stages: Collection[str]) -> None:
    if "collect" not in stages and not (folder / STORE_FILE).exists():
        raise BadInput(f"{folder} holds no run. Check --out, or run `escalate collect` first.")
    with open_run(job, environment, folder) as run:
        if "collect" in stages:
            collect(run)
            print(f"Replies: {folder / STORE_FILE} ({run.sampler.cap.spent:,} strong tokens)")
        if "fit" in stages:
            fit(run)
            print(f"Router: {folder / ROUTER_FILE}")
        if "eval" in stages:
            report = evaluate(run)
            print(f"Report: {folder / 'report.html'}\n\n{summary(report)}")
