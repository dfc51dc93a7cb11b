"""Every signal's scores for single-turn tasks, from probes that never saw those tasks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from escalate._base.arrays import Floats
from escalate._features.parts import Part
from escalate._router.probe import sigmoid
from escalate._router.scorer import Scorer
from escalate.collect._eval.marks import Verdicts
from escalate.collect._eval.selection import Scores, consistency_scores, entropy_scores
from escalate.collect._fit.dataset import Dataset
from escalate.collect._fit.training import Lesson, Mask, Predictions, train
from escalate.collect._job.signals import Learned, SignalName
from escalate.collect._stages.run import Run
from escalate.collect._store.splits import folds_of


@dataclass(frozen=True)
class Scored:
    """Some rows of a dataset, their scores, and the size of each weak reply's cluster."""

    rows: NDArray[np.intp]
    scores: Scores
    cluster_sizes: Floats


@dataclass(frozen=True)
class Fold:
    """Test tasks, and the validation tasks that set their thresholds."""

    test: Scored
    validation: Scored


def scored_folds(run: Run, data: Dataset, verdicts: Verdicts | None, saved: Scorer) -> list[Fold]:
    """One fold for a holdout split, tested by the `saved` router. Else five, each fitted anew."""
    sizes = np.array(run.map("Clustering", run.labeller.weak_cluster_sizes, data.keys, threads=1))
    unfitted = dict(entropy_scores(data.whole(["logprobs", "confidence"])))
    if run.job.weak.samples > 1:
        unfitted |= consistency_scores(sizes)
    if verdicts:
        unfitted["oracle"] = verdicts.gain

    def fold_of(is_test: Mask) -> Fold:
        known, test = data.where(~is_test), data.where(is_test)
        lesson = Lesson.of(run, known)
        fitted = dict(_of_routers(run, lesson, known, test, saved))
        if verdicts:
            fitted |= _of_references(run, lesson, known, verdicts.at(~is_test), test)
        parts, held_out = [], np.flatnonzero(~is_test)[lesson.held_out]
        for side, rows in enumerate([np.flatnonzero(is_test), held_out]):
            scores = {name: values[rows] for name, values in unfitted.items()}
            for name, pair in fitted.items():
                scores[name] = np.broadcast_to(pair[side], sizes[rows].shape)
            parts.append(Scored(rows, scores, sizes[rows]))
        return Fold(*parts)

    if not run.splits.cross_validated:
        return [fold_of(data.of(run.splits.test))]
    numbers = np.array(folds_of(data.scenarios, run.job.seed))
    tests = [numbers == number for number in np.unique(numbers)]
    return run.map("Cross-validating", fold_of, tests, threads=1)


_Fitted = Iterator[tuple[SignalName, tuple[Floats, Floats]]]
"""Signals, each with its scores for the test states and for the validation states."""


def _of_routers(run: Run, lesson: Lesson, known: Dataset, test: Dataset, saved: Scorer) -> _Fitted:
    learned: list[Learned] = [run.job.fit.signal, "corrected"]
    for signal in dict.fromkeys(learned):
        if signal == run.job.fit.signal and not run.splits.cross_validated:
            scorer, validation = saved, Predictions.on(saved, known.where(lesson.held_out))
        else:
            scorer, validation = train(signal, known, lesson)
        tested = Predictions.on(scorer, test)
        yield signal, (tested.scores, validation.scores)
        if signal == "corrected":
            yield "raw", (tested.f_d, validation.f_d)


def _of_references(
    run: Run, lesson: Lesson, known: Dataset, verdicts: Verdicts, test: Dataset
) -> _Fitted:
    def scores(part: Part, targets: Floats) -> tuple[Floats, Floats]:
        probe, logits = lesson.probe([known.parts[part]], targets)
        return np.concatenate([probe.predict(b[part]) for b in test.batches()]), sigmoid(logits)

    if run.job.wants("supervised"):
        yield "supervised", scores("reply", 1 - verdicts.weak)
    if run.job.wants("prompt_only"):
        # As in RouteLLM: the chance that the strong model wins, with a tie as half a win.
        yield "prompt_only", scores("prompt", (1 + verdicts.gain.mean(axis=1, keepdims=True)) / 2)
