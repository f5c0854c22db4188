"""`windows`: a task as arrays, for people who write their own loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epic_kit.core.clips import Clip
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import resolve_settings
from epic_kit.evaluation.plan import Plan
from epic_kit.jobs.data import Data, Selection
from epic_kit.models.transformer.memory import available_bytes
from epic_kit.models.windows import WindowBank, input_names, summary_features, window_rows
from epic_kit.signals.extractor import Extractor
from epic_kit.study.holdout import Holdout


@dataclass(frozen=True)
class Windows:
    task: str
    inputs: list[str]  # the names along the windows' last axis
    targets: tuple[str, ...]
    windows: np.ndarray  # [rows, steps, inputs] of the training trials, as a network gets them
    features: np.ndarray  # [rows, features], as a regressor gets them
    labels: np.ndarray  # [rows, targets] on the targets' own scales
    rows: pd.DataFrame  # each row's task, subject, stimulus and time in ms
    splits: list[tuple[np.ndarray, np.ndarray]]  # the rows to learn from and to validate on; scikit-learn's `cv`
    test_windows: np.ndarray
    test_features: np.ndarray
    test_rows: pd.DataFrame


def windows(
    data: Data,
    *,
    scenario: int | None = None,
    fold: int | None = None,
    holdout: Holdout | None = None,
    folds: int | str | None = None,
    extractors: Sequence[Extractor] = (),
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Windows:
    """One task's windows, one every `stride_s`, with the validation splits that `train` uses.

    `scenario` and `fold` choose a task of the competition. For a study, `fold` chooses among its outer folds.
    """
    chosen = resolve_settings(preset, None, settings)
    selection = Selection.of(data, scenario, None, holdout, folds, extractors)
    if selection.official:
        selection = Selection.of(data, scenario, fold, extractors=extractors)
        if len(selection.official) > 1:
            raise EpicError(
                f"Choose one task with scenario= and fold=: {', '.join(f.id.path for f in selection.official)}."
            )
    tasks = selection.load(chosen).tasks
    if not selection.official and fold not in (None, *range(len(tasks))):
        raise EpicError(f"The study has the folds 0 to {len(tasks) - 1}, and not {fold}.")
    plan = Plan(task := tasks[0 if selection.official else fold or 0], chosen)
    train, test = ([clip.every(chosen.stride_s) for clip in clips] for clips in (plan.train, plan.test))
    names = input_names(chosen, train[0].inputs.names)
    size = sum(len(clip.time_ms) for clip in train + test) * chosen.window * (4 * len(names) + 16)
    if size > available_bytes():
        raise EpicError(f"These windows need {size / 1e9:.1f} GB, more than is free. Raise stride_s or lower window.")

    def arrays(clips: Sequence[Clip]) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
        bank = WindowBank(clips, chosen)
        rows = [(task.id, clip.subject, clip.stimulus, time_ms) for clip in clips for time_ms in clip.time_ms]
        frame = pd.DataFrame(rows, columns=["task", "subject", "stimulus", "time"])
        return bank.values[window_rows(bank.places(clips), bank.steps)], summary_features(clips, chosen), frame

    def among(clips: Sequence[Clip]) -> np.ndarray:
        spans = {clip.name: clip.time_ms[[0, -1]] for clip in clips}
        inside = [
            (c.time_ms >= spans[c.name][0]) & (c.time_ms <= spans[c.name][1])
            if c.name in spans
            else np.zeros(len(c.time_ms), bool)
            for c in train
        ]
        return np.flatnonzero(np.concatenate(inside))

    cut, features, rows = arrays(train)
    labels = task.targets.rated(np.concatenate([clip.labels for clip in train]))
    splits = [(among(split.known), among(split.held)) for split in plan.splits]
    return Windows(task.id, names, task.targets.names, cut, features, labels, rows, splits, *arrays(test))
