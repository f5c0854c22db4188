"""What a submission is held against: the templates' times, or the true labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from epic_kit.data.annotations import parse_template, parse_test_labels
from epic_kit.data.layout import ANNOTATIONS, Fold, find_folds, find_label_folds, list_trials
from epic_kit.errors import EpicError
from epic_kit.submission.archive import Key

Ratings = dict[Key, tuple[np.ndarray, np.ndarray]]  # times [rows], and valence and arousal [rows, 2]
Parsed = TypeVar("Parsed")


def read_templates(data: Path, scenario: int | None = None) -> dict[Key, np.ndarray]:
    return _read(find_folds(data, scenario), parse_template)


def read_labels(labels: Path, scenario: int | None = None) -> Ratings:
    """The filled test annotations under `labels`."""
    return _read(find_label_folds(labels, scenario), parse_test_labels)


def _read(folds: Sequence[Fold], parse: Callable[[bytes, str], Parsed]) -> dict[Key, Parsed]:
    files = {}
    parsed: dict[bytes, Parsed] = {}  # empty templates are all alike
    for fold in folds:
        paths, faults = list_trials(fold.test / ANNOTATIONS)
        if faults:
            raise EpicError("\n".join(faults))
        for path in paths.values():
            if (content := path.read_bytes()) not in parsed:
                parsed[content] = parse(content, str(path))
            files[fold.id, path.stem] = parsed[content]
    return files
