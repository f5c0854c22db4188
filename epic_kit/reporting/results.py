"""A run's predictions beside the truth: on labelled test files, or out of fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.references import Ratings, read_labels
from epic_kit.core.errors import EpicError
from epic_kit.evaluation.outcome import Outcome
from epic_kit.models.evidence import Stage


@dataclass(frozen=True)
class Results:
    truth: Ratings
    stages: dict[Stage, Ratings]
    spread: Ratings  # of the final stage; empty out of fold, where one member predicts each file


def on_test(outcomes: Mapping[FoldId, Outcome], stages: Sequence[Stage], final: Stage, labels: Path) -> Results:
    """On the labelled files of the folds that the run has."""
    truth = {key: value for key, value in read_labels(labels).items() if key[0] in outcomes}
    if not truth:
        raise EpicError(f"{labels} has no labels for the folds of this run.")
    results = Results(truth, {stage: {} for stage in stages}, {})
    for fold_id, outcome in outcomes.items():
        rows = [outcome.test.predict(stage, outcome.weights) for stage in stages]
        rows.append(outcome.test.spread(final, outcome.weights))
        for ratings, values in zip([*results.stages.values(), results.spread], rows, strict=True):
            ratings.update(((fold_id, name), trace) for name, trace in outcome.test_traces(values).items())
    return results


def out_of_fold(outcomes: Mapping[FoldId, Outcome], stages: Sequence[Stage]) -> Results:
    results = Results({}, {stage: {} for stage in stages}, {})
    for fold_id, outcome in outcomes.items():
        for held, weights in zip(outcome.held, outcome.held_weights, strict=True):
            times = held.by_file(held.time_ms)
            rows: list[np.ndarray] = [held.labels, *(held.predict(stage, weights) for stage in stages)]
            for ratings, values in zip([results.truth, *results.stages.values()], rows, strict=True):
                ratings.update(((fold_id, name), (times[name], part)) for name, part in held.by_file(values).items())
    return results
