"""The outer folds of a study, which are its test: held-out subjects, stimuli or time."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.core.trials import Trial
from epic_kit.io.health import twins
from epic_kit.io.inputs import RecordedTrial, cut
from epic_kit.study.ids import in_order

Holdout = Literal["subjects", "stimuli", "time"]
OuterFold = tuple[list[Trial], list[Trial]]  # training and test trials, both with their labels

DEFAULT_FOLDS = 5
LONGEST_GAP_MS = 30_000
NEVER_TESTED = 0.2  # the part of each trial that the first fold trains on; the gap is no longer than that


def outer_folds(
    trials: Sequence[Trial], holdout: Holdout = "subjects", folds: int | str | None = None, seed: int = 0
) -> list[OuterFold]:
    """Divide the trials without looking at the values of their labels.

    `folds` is a number, "all" to leave out one subject or stimulus at a time, or None for five if there are so many.
    """
    if holdout not in get_args(Holdout):
        raise EpicError(f"Cannot hold out {holdout!r}; choose from {', '.join(get_args(Holdout))}.")
    if isinstance(folds, str) and folds.isdecimal():
        folds = int(folds)
    if folds not in (None, "all") and not isinstance(folds, Integral):
        raise EpicError(f"--folds takes a whole number or all, not {folds!r}.")

    def unit(trial: Trial) -> str:
        return {"subjects": trial.subject, "stimuli": trial.stimulus, "time": trial.name}[holdout]

    for first, second in twins(trials):
        if unit(first) != unit(second):
            raise EpicError(twin_fault(first, second))
    if holdout == "time":
        return _later_blocks(trials, folds)

    units = in_order({unit(trial) for trial in trials})
    if len(units) < 2:
        raise EpicError(f"Holding out {holdout} needs at least two, and the study has one. Choose another --holdout.")
    count = len(units) if folds == "all" else min(DEFAULT_FOLDS, len(units)) if folds is None else int(folds)
    if not 2 <= count <= len(units):
        raise EpicError(f"The study has {len(units)} {holdout}, so --folds must be from 2 to {len(units)}, or all.")
    places = np.arange(len(units)) if count == len(units) else np.random.default_rng(seed).permutation(len(units))
    fold_of = dict(zip(units, (places % count).tolist(), strict=True))
    return [
        ([t for t in trials if fold_of[unit(t)] != fold], [t for t in trials if fold_of[unit(t)] == fold])
        for fold in range(count)
    ]


def twin_fault(first: RecordedTrial, second: RecordedTrial) -> str:
    return (
        f"The trials {first.name} ({first.about.source}) and {second.name} ({second.about.source}) hold the same "
        "recording, so a test recording would also lie in the training set. Remove one of the two."
    )


def _later_blocks(trials: Sequence[Trial], folds: int | str | None) -> list[OuterFold]:
    """Forward chaining: each fold tests the next block of every trial, and trains on what ended a gap before it."""
    if any(trial.rated_once for trial in trials):
        raise EpicError(
            "Time cannot be held out where a trial has one rating: its start would give away the rating of its end. "
            "Hold out subjects or stimuli."
        )
    count = DEFAULT_FOLDS if folds is None else 0 if folds == "all" else int(folds)
    if count < 1:
        raise EpicError("With --holdout time, --folds is the number of blocks to test, such as 5.")
    chain: list[OuterFold] = [([], []) for _ in range(count)]
    for trial in trials:
        first_ms, last_ms = trial.time_ms[[0, -1]]
        untested_ms = NEVER_TESTED * (last_ms - first_ms)
        gap_ms = min(untested_ms, LONGEST_GAP_MS)
        starts_ms = np.linspace(first_ms + untested_ms + gap_ms, last_ms, count + 1)[:-1]
        starts = [*trial.time_ms.searchsorted(starts_ms), len(trial.time_ms)]
        for fold, (train, test) in enumerate(chain):
            if known := trial.time_ms.searchsorted(starts_ms[fold] - gap_ms):
                train.append(_rows(trial, slice(known)))
            if starts[fold] < starts[fold + 1]:
                test.append(_rows(trial, slice(starts[fold], starts[fold + 1])))
    if not all(train and test for train, test in chain):
        raise EpicError(f"The trials have too few ratings for {count} blocks of time. Choose fewer --folds.")
    return chain


def _rows(trial: Trial, rows: slice) -> Trial:
    """Some of a trial's ratings, with its inputs from the trial's start to the last of them."""
    time_ms, labels = trial.time_ms[rows], None if trial.labels is None else trial.labels[rows]
    return replace(trial, inputs=cut(trial.inputs, trial.inputs.start_ms, time_ms[-1]), time_ms=time_ms, labels=labels)
