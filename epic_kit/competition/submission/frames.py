"""Predictions and labels that come as data frames, with a row for each time of each trial."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from epic_kit.competition.layout import FoldId, parse_name
from epic_kit.competition.submission.references import Ratings
from epic_kit.core.constants import DIMENSIONS, HIGHEST, LOWEST
from epic_kit.core.errors import EpicError

Ids = tuple[int, int]  # subject and video
Trials = dict[tuple[FoldId | None, Ids], tuple[np.ndarray, np.ndarray]]  # None where the frame names no task


def predictions_of(frame: Any, labels: Ratings) -> Ratings:
    """The frame's predictions for the trials in `labels`. Its other trials are left out."""
    keys = {(fold_id, parse_name(name) or (-1, -1)): (fold_id, name) for fold_id, name in labels}
    trials = _with_tasks(_trials(frame, "predictions"), keys, "predictions")
    return {keys[key]: trial for key, trial in trials.items() if key in keys}


def labels_of(frame: Any, predictions: Any, scenario: int | None, fold: int | None) -> Ratings:
    """Labels without a task are of `scenario` and `fold`, unless a frame of `predictions` says which is theirs."""
    trials = _trials(frame, "labels")
    if "task" not in frame.columns:
        if "task" in getattr(predictions, "columns", ()):
            known = [(task, ids) for task, ids in _trials(predictions, "predictions") if task]
            trials = _with_tasks(trials, [key for key in known if key[0].is_among(scenario, fold)], "labels")
        numbers = [None if each in (None, "all") else each for each in (scenario, fold)]
        default = FoldId.parse(FoldId(numbers[0] or 1, numbers[1]).path)
        trials = {(task or default, ids): trial for (task, ids), trial in trials.items()}
    labels = {}
    for (task, ids), (time_ms, values) in trials.items():
        if not ((values >= LOWEST) & (values <= HIGHEST)).all():
            raise EpicError(f"The labels of {_name(ids)} must all be numbers from {LOWEST} to {HIGHEST}.")
        if task and task.is_among(scenario, fold):
            labels[task, _name(ids)] = time_ms, values
    return labels


def _name(ids: Ids) -> str:
    return "sub_{}_vid_{}".format(*ids)


def _trials(frame: Any, what: str) -> Trials:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise EpicError(f"The {what} must be a path or a pandas data frame, not {type(frame).__name__}.")
    needed = ["subject", "stimulus", "time", *DIMENSIONS]
    if missing := [name for name in needed if name not in frame.columns]:
        raise EpicError(f"The {what} have no column {' or '.join(missing)}; they need {', '.join(needed)}.")
    try:
        numbers = frame[needed].astype(float).reset_index(drop=True)
    except (TypeError, ValueError) as error:
        raise EpicError(f"The {what} must hold numbers in {', '.join(needed)}: {error}.") from None
    if not np.isfinite(numbers[needed[:3]].to_numpy()).all() or (numbers[needed[:2]] % 1).any(axis=None):
        raise EpicError(f"Every row of the {what} needs a time, and whole numbers for its subject and stimulus.")
    numbers["task"] = [str(task) for task in frame["task"].tolist()] if "task" in frame.columns else ""
    values = numbers[list(DIMENSIONS)].to_numpy()
    trials: Trials = {}
    for (task, subject, stimulus), rows in numbers.groupby(["task", "subject", "stimulus"]).indices.items():
        ids = int(subject), int(stimulus)
        time_ms, first = np.unique(numbers["time"].to_numpy()[rows], return_index=True)
        if len(time_ms) < len(rows):
            hint = "" if task else " If they are of several tasks, add a column task."
            raise EpicError(f"The {what} hold a time of {_name(ids)} more than once.{hint}")
        trials[FoldId.parse(task) if task else None, ids] = time_ms, values[rows[first]]
    return trials


def _with_tasks(trials: Trials, known: Iterable[tuple[FoldId, Ids]], what: str) -> Trials:
    """Give each trial without a task the only one of `known` that has its subject and stimulus."""
    tasks = defaultdict(list)
    for fold_id, ids in known:
        tasks[ids].append(fold_id)
    placed: Trials = {}
    for (task, ids), trial in trials.items():
        if task is None and len(tasks[ids]) > 1:
            raise EpicError(
                f"The {what} have no column task, and {_name(ids)} is in both {tasks[ids][0]} and {tasks[ids][1]}. "
                "Add the column, or choose one with scenario= and fold=."
            )
        placed[task or next(iter(tasks[ids]), None), ids] = trial
    return placed
