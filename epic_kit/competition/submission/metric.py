"""The official metric, and its uncertainty.

`files` is a data frame, or a mapping of columns, with a row per file and dimension: `scenario`, `fold`, `subject`,
`dimension` and the scores. A scenario without folds has None or NaN as its fold.
"""

from typing import Any

import numpy as np

RESAMPLES = 2000
LEVEL = 0.95
TIME_TOLERANCE_MS = 0.01  # between a prediction and its label


def rmse(predicted: np.ndarray | float, true: np.ndarray) -> np.ndarray:
    """Per column of [rows, dimensions]."""
    return np.sqrt(np.mean((predicted - true) ** 2, axis=0))


def ccc(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Lin's concordance correlation per column. Two equal constants agree fully."""
    means = predicted.mean(axis=0), true.mean(axis=0)
    covariance = np.mean((predicted - means[0]) * (true - means[1]), axis=0)
    spread = 2 * covariance + np.mean((predicted - true) ** 2, axis=0)  # both variances and the squared bias
    return np.divide(2 * covariance, spread, out=np.ones_like(spread), where=spread > 1e-20)


def weights(files: Any) -> np.ndarray:
    """Each row's share of the official mean: equal among a fold's files, a scenario's folds, scenarios, dimensions."""
    share = np.ones(len(files["scenario"]))
    groups = np.zeros(len(share), int)
    for level in (_codes(files["dimension"]), _codes(files["scenario"]), _codes(files["fold"]), np.arange(len(share))):
        _, first, subgroups = np.unique(groups * len(share) + level, return_index=True, return_inverse=True)
        share /= np.bincount(groups[first])[groups]
        groups = subgroups
    return share


def official_mean(files: Any, column: str = "rmse") -> float:
    """The mean over a fold's files, then over a scenario's folds, the scenarios and the dimensions."""
    return float(weights(files) @ np.asarray(files[column], float))


def interval(files: Any, values: np.ndarray) -> tuple[float, float] | None:
    """A 95% interval for the official mean of `values` [rows], or None where a scenario has a single subject.

    Each scenario's subjects are drawn with replacement, each with all their files at their official weights. The
    scenarios hold the same people under shuffled ids, so their errors move together in a way that cannot be
    resampled. Averaging the scenarios' bounds allows for the most that they could.
    """
    share, scenarios = weights(files), np.asarray(files["scenario"])
    bounds = np.zeros(2)
    for scenario in np.unique(scenarios):
        rows = scenarios == scenario
        subjects = _codes(np.asarray(files["subject"])[rows])
        mass, total = np.bincount(subjects, share[rows]), np.bincount(subjects, (share * values)[rows])
        if len(mass) < 2:
            return None
        drawn = np.random.default_rng(0).integers(len(mass), size=(RESAMPLES, len(mass)))
        means = total[drawn].sum(axis=1) / mass[drawn].sum(axis=1)
        bounds += mass.sum() * np.quantile(means, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(bounds[0]), float(bounds[1])


def select(files: Any, **wanted: Any) -> dict[str, np.ndarray]:
    """The rows whose columns have the wanted values."""
    rows = np.ones(len(files["scenario"]), bool)
    for column, value in wanted.items():
        rows &= np.asarray(files[column]) == value
    return {column: np.asarray(files[column])[rows] for column in files}


def _codes(column: Any) -> np.ndarray:
    values = np.asarray(column)
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
