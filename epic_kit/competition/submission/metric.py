"""The official metric, and its uncertainty.

`files` is a data frame, or a mapping of columns, with a row per file and dimension: `scenario`, `fold`, `subject`,
`dimension` and the scores. A scenario without folds has None or NaN as its fold.
"""

from typing import Any

import numpy as np

from epic_kit.core import metrics


def weights(files: Any) -> np.ndarray:
    """Each row's share of the official mean: equal among a fold's files, a scenario's folds, scenarios, dimensions."""
    return metrics.shares(files["dimension"], files["scenario"], files["fold"])


def official_mean(files: Any, column: str = "rmse") -> float:
    """The mean over a fold's files, then over a scenario's folds, the scenarios and the dimensions."""
    return float(weights(files) @ np.asarray(files[column], float))


def interval(files: Any, values: np.ndarray) -> metrics.Interval:
    """A 95% interval for the official mean of `values` [rows], from resampling each scenario's subjects."""
    return metrics.interval(np.asarray(values), weights(files), files["scenario"], files["subject"])


def select(files: Any, **wanted: Any) -> dict[str, np.ndarray]:
    """The rows whose columns have the wanted values."""
    rows = np.ones(len(files["scenario"]), bool)
    for column, value in wanted.items():
        rows &= np.asarray(files[column]) == value
    return {column: np.asarray(files[column])[rows] for column in files}
