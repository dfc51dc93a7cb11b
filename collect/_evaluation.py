"""The `eval` stage: the only one that sees correct answers."""

import json
from dataclasses import asdict
from typing import Any

from escalate.collect._dataset import labelled_states
from escalate.collect._eval_closed_loop import evaluate_closed_loop
from escalate.collect._eval_single_turn import evaluate_single_turn
from escalate.collect._fitting import CALIBRATION_FAILURES, fitted_router, fitting_data
from escalate.collect._job import SIDES
from escalate.collect._report import render_page, verdict
from escalate.collect._results import Failure
from escalate.collect._run import Run

REPORT_VERSION = 1


def evaluate(run: Run) -> dict[str, Any]:
    """Write `report.json` and `report.html`, and return the former."""
    data = fitting_data(run)
    router = fitted_router(run, data)
    if run.environment.single_turn:
        results = evaluate_single_turn(run, router, data)
        protocol = "cross-validation" if run.splits.cross_validated else "holdout"
    else:
        results, protocol = evaluate_closed_loop(run, router), "closed loop"

    job, failures = run.job, _collection_failures(run)
    reached = {task.id for task in labelled_states(run, run.labelled_tasks, [1]).values()}
    reached |= {failure.task for failure in failures}
    failures += [Failure(**failure) for failure in run.store.note(CALIBRATION_FAILURES) or ()]
    report = {
        "format_version": REPORT_VERSION,
        "verdict": verdict(results),
        **asdict(results),
        "failures": [asdict(failure) for failure in failures + results.failures],
        "not_collected": len(run.labelled_tasks) - len(reached),
        "protocol": protocol,
        "environment": job.environment,
        "equivalence": run.labeller.equivalence,
        "features": asdict(run.sampler.spec),
        "labels": {"states": len(data.keys), "mean_d": data.d.mean(), "mean_g": data.g.mean()},
        "models": {
            side: {"name": job.side(side).model, "samples": job.side(side).samples}
            | {"is_function": job.side(side).is_function}
            | run.store.usage(side)
            for side in SIDES
        },
    }
    report["signals"]["default"] = report["signals"]["corrected"]
    run.write("report.json", json.dumps(report, indent=2, allow_nan=False).encode())
    run.write("report.html", render_page(report).encode())
    return report


def _collection_failures(run: Run) -> list[Failure]:
    wanted = {task.id for task in run.labelled_tasks}
    return [
        Failure(task, f"collection phase {phase}", error)
        for phase in run.phases
        for task, error in sorted(run.store.episodes(phase).items())
        if error and task in wanted
    ]
