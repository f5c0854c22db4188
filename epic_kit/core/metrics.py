"""Errors of predictions, their means over nested groups, and how uncertain those are."""

from typing import Any

import numpy as np

RESAMPLES = 2000
LEVEL = 0.95
TIME_TOLERANCE_MS = 0.01  # between a prediction and its label

Interval = tuple[float, float] | None  # None where there is too little to resample


def rmse(predicted: np.ndarray | float, true: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
    """Per column of [rows, targets]. With `starts`, the first row of each trial, for each trial: [trials, targets]."""
    return np.sqrt(means((predicted - true) ** 2, starts))


def ccc(predicted: np.ndarray, true: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
    """Lin's concordance correlation, in the shapes of `rmse`. Two equal constants agree fully."""
    covariance = means(predicted * true, starts) - means(predicted, starts) * means(true, starts)
    error = means((predicted - true) ** 2, starts)
    spread = 2 * covariance + error  # both variances and the squared bias
    return np.divide(2 * covariance, spread, out=np.ones_like(spread), where=error > 1e-20)


def means(rows: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
    """The mean of all rows, or of each trial's."""
    if starts is None:
        return rows.mean(0)
    return (np.add.reduceat(rows, starts).T / np.diff(starts, append=len(rows))).T


def shares(*levels: Any) -> np.ndarray:
    """Each row's share of a mean in which each level's groups count equally within those of the level before."""
    share = np.ones(len(levels[0]))
    groups = np.zeros(len(share), int)
    for level in (*map(codes, levels), np.arange(len(share))):
        _, first, subgroups = np.unique(groups * len(share) + level, return_index=True, return_inverse=True)
        share /= np.bincount(groups[first])[groups]
        groups = subgroups
    return share


def interval(values: np.ndarray, share: np.ndarray, groups: Any, units: Any) -> Interval:
    """A 95% interval for `share @ values`, or None where a group has a single unit.

    Each group's units, such as its subjects, are drawn with replacement, each with all its rows at their shares.
    Groups may hold the same people under other ids, so their errors move together in a way that cannot be resampled.
    Averaging the groups' bounds allows for the most that they could.
    """
    groups, bounds = codes(groups), np.zeros(2)
    for group in np.unique(groups):
        rows = groups == group
        own = codes(np.asarray(units)[rows])
        mass, total = np.bincount(own, share[rows]), np.bincount(own, (share * values)[rows])
        if len(mass) < 2:
            return None
        drawn = draws(len(mass))
        bounds += mass.sum() * bounds_of(total[drawn].sum(axis=1) / mass[drawn].sum(axis=1))
    return float(bounds[0]), float(bounds[1])


def draws(units: int) -> np.ndarray:
    """[RESAMPLES, units]: seeded draws with replacement."""
    return np.random.default_rng(0).integers(units, size=(RESAMPLES, units))


def bounds_of(resampled: np.ndarray) -> np.ndarray:
    return np.quantile(resampled, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)


def codes(column: Any) -> np.ndarray:
    """A number from 0 up for each distinct value."""
    values = np.asarray(column)
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
