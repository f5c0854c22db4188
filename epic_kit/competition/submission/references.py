"""What a submission is held against: the templates' times, or the true labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from epic_kit.competition.layout import ANNOTATIONS, Fold, find_folds, find_label_folds, list_trials
from epic_kit.competition.submission.archive import Key
from epic_kit.core.constants import DIMENSIONS
from epic_kit.core.errors import EpicError
from epic_kit.io.annotations import template_times, true_labels
from epic_kit.io.table import Table, read_tables

Ratings = dict[Key, tuple[np.ndarray, np.ndarray]]  # times [rows], and valence and arousal [rows, 2]
Parsed = TypeVar("Parsed")


def read_templates(data: Path | str, scenario: int | None = None, fold: int | None = None) -> dict[Key, np.ndarray]:
    return _read(find_folds(data, scenario, fold), (), template_times)


def read_labels(labels: Path | str, scenario: int | None = None, fold: int | None = None) -> Ratings:
    """The filled test annotations under `labels`."""
    return _read(find_label_folds(labels, scenario, fold), DIMENSIONS, true_labels)


def _read(folds: Sequence[Fold], columns: Sequence[str], convert: Callable[[Table], Parsed]) -> dict[Key, Parsed]:
    paths: dict[Key, Path] = {}
    for fold in folds:
        listed, faults = list_trials(fold.test / ANNOTATIONS)
        if faults:
            raise EpicError("\n".join(faults))
        paths |= {(fold.id, path.stem): path for path in listed.values()}
    files = {}
    for key, table in zip(paths, read_tables(((p.read_bytes(), str(p)) for p in paths.values()), columns), strict=True):
        if isinstance(table, EpicError):
            raise table
        files[key] = convert(table)
    return files
