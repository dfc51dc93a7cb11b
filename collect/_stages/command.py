"""Runs the stages that a command asks for."""

from collections.abc import Collection, Sequence
from pathlib import Path

from escalate._base.errors import BadInput
from escalate._base.imports import import_named
from escalate._policy import JOB_FILE
from escalate._router import ROUTER_FILE
from escalate._tasks import Loader
from escalate.collect._job import TRAFFIC, from_flags, is_replaceable, job_bytes, read_job
from escalate.collect._report import summary
from escalate.collect._stages.collect import collect
from escalate.collect._stages.evaluate import evaluate
from escalate.collect._stages.fit import fit
from escalate.collect._stages.run import open_run
from escalate.collect._store import STORE_FILE, write_whole

_SERVED = ("weak", "strong", "features")


def run_stages(
    name: str | None, flags: Sequence[str], load: Loader, folder: Path, stages: Collection[str]
) -> None:
    """On the job of this name, or else on the folder's own, with what `--set` gave."""
    own = folder / JOB_FILE
    if not (name or own.exists()):
        raise BadInput(f"Name a JOB. There is none in {folder}, where `fit` leaves one.")
    is_folder_s = not name or Path(name).resolve() == own.resolve()
    job = read_job(name or str(own), settings := from_flags(flags))
    for signal in job.own_signals:
        import_named(signal)  # A wrong name is refused before anything is bought.
    is_traffic = job.environment == TRAFFIC
    environment = None if is_traffic else load(job.environment, **job.environment_options)
    if is_traffic and ("fit" not in stages and "eval" not in stages):
        raise BadInput("Only collect mode adds to this run: see `escalate serve --help`.")
    if (is_traffic or "collect" not in stages) and not (folder / STORE_FILE).exists():
        raise BadInput(f"{folder} holds no run. Check --out, or run `escalate collect` first.")
    with open_run(job, environment, folder) as run:
        if "collect" in stages and not is_traffic:
            collect(run, load)
            print(
                f"Replies: {folder / STORE_FILE} ({run.dagger.sampler.cap.spent:,} strong tokens)"
            )
        if "fit" in stages:
            fit(run)
            if is_replaceable(own):
                # The folder's own job takes up only what serving reads of it.
                lasting = {k: v for k, v in settings.items() if k.startswith(_SERVED)}
                write_whole(own, job_bytes(read_job(str(own), lasting) if is_folder_s else job))
            print(f"Router: {folder / ROUTER_FILE}")
        if "eval" in stages:
            report = evaluate(run)
            print(f"Report: {folder / 'report.html'}\n\n{summary(report)}")
