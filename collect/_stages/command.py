"""Runs the stages that a command asks for."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from escalate._base.errors import BadInput, needs_extra
from escalate._router.file import FILE_NAME as ROUTER_FILE
from escalate._tasks.environment import Loader
from escalate.collect._job.job import Job
from escalate.collect._report.words import summary
from escalate.collect._sampling.dagger import collect
from escalate.collect._stages.evaluate import evaluate
from escalate.collect._stages.fit import fit
from escalate.collect._stages.run import Run, open_run
from escalate.collect._store.store import FILE_NAME as STORE_FILE
from escalate.collect._traffic.traffic import NAME as TRAFFIC


def run_stages(job: Job, load: Loader, folder: Path, stages: Collection[str]) -> None:
    is_traffic = job.environment == TRAFFIC
    environment = None if is_traffic else load(job.environment, **job.environment_options)
    if is_traffic and ("fit" not in stages and "eval" not in stages):
        raise BadInput("Only collect mode adds to this run: see `escalate serve --help`.")
    if (is_traffic or "collect" not in stages) and not (folder / STORE_FILE).exists():
        raise BadInput(f"{folder} holds no run. Check --out, or run `escalate collect` first.")
    with open_run(job, environment, folder) as run:
        if "collect" in stages and not is_traffic:
            _collect(run, load)
            print(f"Replies: {folder / STORE_FILE} ({run.sampler.cap.spent:,} strong tokens)")
        if "fit" in stages:
            fit(run)
            print(f"Router: {folder / ROUTER_FILE}")
        if "eval" in stages:
            report = evaluate(run)
            print(f"Report: {folder / 'report.html'}\n\n{summary(report)}")


def _collect(run: Run, load: Loader) -> None:
    if not run.job.collect.ray:
        return collect(run)
    with needs_extra("ray"):
        from escalate.collect._sampling.ray.cluster import Cluster
    with closing(Cluster(run, load)) as cluster:
        return collect(run, cluster.play)
