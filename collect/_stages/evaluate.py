"""The `eval` stage: the only one that sees correct answers."""

import json
from dataclasses import asdict
from typing import Any

from escalate._chat.messages import SIDES
from escalate.collect._eval import (
    RoutedEpisode,
    diagnose,
    evaluate_closed_loop,
    evaluate_single_turn,
)
from escalate.collect._fit import nothing_labelled
from escalate.collect._report import OPTIONAL_FILES, report_files, transcripts, verdict
from escalate.collect._sampling import Failure
from escalate.collect._stages.fit import CALIBRATION_FAILURES, fitted_router
from escalate.collect._stages.run import Run
from escalate.collect._store import shuffled, write_whole

REPORT_VERSION = 1


def evaluate(run: Run) -> dict[str, Any]:
    """Write the report in all its forms, and return what `report.json` holds."""
    labelled = run.dataset(run.labelled_tasks)
    if not (known := labelled.of(run.splits.known)).any():
        raise nothing_labelled()
    data = labelled.where(known)
    router, player, labeller = fitted_router(run, data), run.dagger.player, run.dagger.labeller
    testing = (run.splits, player, labeller, run.store)
    if run.environment.single_turn:
        results, episodes = evaluate_single_turn(router, labelled, *testing)
        protocol = "cross-validation" if run.splits.cross_validated else "holdout"
    else:
        results, episodes = evaluate_closed_loop(router, data, *testing, run.folder / "export")
        protocol = "closed loop"

    job, failures = run.job, _collection_failures(run)
    reached = {task.id for task in labelled.tasks} | {failure.task for failure in failures}
    failures += [Failure(**failure) for failure in run.store.note(CALIBRATION_FAILURES) or ()]
    report: dict[str, Any] = {
        "format_version": REPORT_VERSION,
        "verdict": "",
        "signal": job.fit.signal,
        "budget": job.budget,
        **asdict(results),
        **asdict(diagnose(data, run.splits, job, player.pool)),
        "failures": [asdict(failure) for failure in failures + results.failures],
        "not_collected": len(run.labelled_tasks) - len(reached),
        "uncompared": float(labelled.uncompared.mean()),
        "judge": {"name": job.model("judge").model} | run.store.usage("judge")
        if labeller.judge
        else None,
        "protocol": protocol,
        "environment": job.environment,
        "equivalence": labeller.equivalence,
        "features": asdict(player.sampler.spec),
        "labels": {"states": len(data.keys), "mean_d": data.d.mean(), "mean_g": data.g.mean()},
        "models": {
            side: {"name": job.side(side).model, "samples": job.side(side).samples}
            | {"is_function": job.side(side).is_function, "logprobs": job.side(side).logprobs}
            | run.store.usage(side)
            for side in SIDES
        },
    }
    report["signals"]["default"] = report["signals"][job.fit.signal]
    report["verdict"] = verdict(report)
    write_whole(run.folder / "report.json", json.dumps(report, indent=2, allow_nan=False).encode())
    _write_page(run, report, episodes)
    return report


def _write_page(run: Run, report: dict[str, Any], episodes: list[RoutedEpisode]) -> None:
    # Shuffled, so that the episodes on the page are a fair sample.
    order = {task: n for n, task in enumerate(shuffled((e.task for e in episodes), run.job.seed))}
    told = list(transcripts(run.store, sorted(episodes, key=lambda episode: order[episode.task])))
    files = report_files(report, told, run.job.eval.episodes)
    for outdated in set(OPTIONAL_FILES) - files.keys():
        (run.folder / outdated).unlink(missing_ok=True)
    for name, content in files.items():
        write_whole(run.folder / name, content)


def _collection_failures(run: Run) -> list[Failure]:
    wanted = {task.id for task in run.labelled_tasks}
    return [
        Failure(task, f"collection phase {phase}", error)
        for phase in run.phases
        for task, error in sorted(run.store.episodes(phase).items())
        if error and task in wanted
    ]
