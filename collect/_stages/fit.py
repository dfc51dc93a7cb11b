"""The `fit` stage: probes, calibration and the router file."""

from dataclasses import asdict, replace

import numpy as np

from escalate._base.errors import BadInput
from escalate._chat.messages import digest
from escalate._models.settings import ModelSettings
from escalate._policy.judge import require_model
from escalate._router.file import FILE_NAME, RouterHeader, read_router, router_bytes
from escalate._router.scorer import Scorer
from escalate.collect._eval.step_scores import by_router
from escalate.collect._fit.calibration import calibrate_in_closed_loop
from escalate.collect._fit.dataset import Dataset, load_dataset
from escalate.collect._fit.training import Lesson, inputs_for, train
from escalate.collect._job.job import SIDES
from escalate.collect._sampling.workers import console
from escalate.collect._stages.run import Run

CALIBRATION_FAILURES = "calibration failures"


def fit(run: Run) -> None:
    """Write the router. Only multi-step calibration can buy a reply."""
    job, data = run.job, load_dataset(run, run.splits.known)
    _warn_of_cut_off(run, data)
    scorer, _ = train(job.fit.signal, data, Lesson.of(run, data))
    if not run.environment.single_turn:
        thresholds, failures = calibrate_in_closed_loop(run, job.fit.signal, by_router(run, scorer))
        run.store.put_note(CALIBRATION_FAILURES, [asdict(failure) for failure in failures])
        router = replace(scorer.router, thresholds=np.array(list(thresholds.items())))
        scorer = replace(scorer, router=router)
    header = RouterHeader(
        spec=run.sampler.spec,
        features=job.features,
        inputs=scorer.inputs,
        weak=ModelSettings(**job.weak.model_dump(include=set(ModelSettings.model_fields))),
        weak_names=run.store.model_names("weak"),
        budget=job.budget,
        fitted_on=_provenance(run, data),
    )
    run.write(FILE_NAME, router_bytes(scorer, header))


def fitted_router(run: Run, data: Dataset) -> Scorer:
    """The folder's router, if `data` is what it learned from. Any other could have seen tests."""
    scorer, header = read_router(run.folder)
    require_model(run.job.weak.model, [header.weak.model])
    header.spec.require(run.sampler.spec, "Run `escalate fit` to fit a router on these.")
    inputs = inputs_for(run.job.fit.signal, data)
    if (header.fitted_on, header.inputs) != (_provenance(run, data), inputs):
        raise BadInput(
            f"The router in {run.folder} was fitted on other tasks, labels or settings. "
            "Run `escalate fit` first."
        )
    return scorer


def _warn_of_cut_off(run: Run, data: Dataset) -> None:
    some = data.keys[:: max(len(data.keys) // 200, 1)]
    for side in SIDES:
        share = np.mean(
            [reply.cut_off for key in some for reply in run.labeller.replies(key, side)]
        )
        if share > 0.5:
            console.print(
                f"Warning: {share:.0%} of the {side} replies are cut off, and so count as invalid. "
                f"Collect into a new folder with a higher {side}.max_tokens."
            )


def _provenance(run: Run, data: Dataset) -> str:
    job = run.job
    calibration = None if run.environment.single_turn else (job.budgets, job.eval.rollouts)
    validation = data.of(run.splits.validation).tolist()
    labels = (data.d.tolist(), data.g.tolist())
    first = next(data.batches())
    features = (first["prompt"][0, 0].tolist(), first["reply"][0].tolist())
    return digest(data.keys, labels, features, validation, job.fit.penalties, calibration)
