"""A run's predictions beside the truth: on labelled test files, or out of fold."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.references import Ratings, read_labels
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.results import on_test, on_validation
from epic_kit.evaluation.run import Run
from epic_kit.models.predictions import Stage


@dataclass(frozen=True)
class Results:
    truth: Ratings
    stages: dict[Stage, Ratings]
    spread: Ratings  # of the final stage; empty out of fold, where one member predicts each file


def results_of(run: Run, outcomes: Mapping[str, Outcome], labels: Path | None) -> Results:
    if labels:
        found = on_test(run, outcomes, {(fold.path, name): own for (fold, name), own in read_labels(labels).items()})
    else:
        found = on_validation(run, outcomes)

    def ratings(rows: np.ndarray) -> Ratings:
        return {(FoldId.parse(task), name): trace for (task, name), trace in found.traces(rows).items()}

    stages = {stage: ratings(found.stages[stage]) for stage in run.stages}
    return Results(ratings(found.truth), stages, {} if found.spread is None else ratings(found.spread))
