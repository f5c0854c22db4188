"""Annotation files: training labels, test templates, and the labels that a submission is scored on."""

import numpy as np

from epic_kit.core.constants import HIGHEST, LABEL_STEP_MS, LOWEST
from epic_kit.io.clock import regular_times, resample, step_of
from epic_kit.io.header import FileFault
from epic_kit.io.table import Table

PLAUSIBLE_STEP_MS = 5  # ratings 1 apart are a second apart, not a millisecond


def template_times(table: Table) -> np.ndarray:
    """Of a table read without its values, which may be the answers."""
    step_of(table, PLAUSIBLE_STEP_MS)
    return table.time_ms


def true_labels(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The times and the ratings, row for row."""
    _validate(table)
    if faults := table.cell_faults(np.isnan(table.values), "but scoring needs every label"):
        raise faults[0]
    return table.time_ms, table.values


def training_labels(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Times on the 50 ms grid and the ratings there. What was left unrated is left out."""
    step_ms = _validate(table)
    first, last = np.round(table.time_ms[[0, -1]] / LABEL_STEP_MS) * LABEL_STEP_MS
    grid_ms = regular_times(first, last, 1000 / LABEL_STEP_MS)
    values = resample(table.time_ms, table.values, step_ms, grid_ms)
    rated = ~np.isnan(values).any(axis=1)
    if not rated.any():
        raise FileFault(table.source, None, "no stretch of it has both valence and arousal.")
    return grid_ms[rated], values[rated]


def off_scale(table: Table) -> list[FileFault]:
    outside = np.isfinite(table.values) & ((table.values < LOWEST) | (table.values > HIGHEST))
    return table.cell_faults(outside, f"outside the range {LOWEST} to {HIGHEST}")


def _validate(table: Table) -> float:
    """Refuse what cannot be ratings, and return the time between rows."""
    if np.isnan(table.values).all():
        raise table.fault(0, "valence and arousal are empty throughout: this is a template, not labels.")
    if faults := off_scale(table) + table.cell_faults(np.isinf(table.values), "which is not a rating"):
        raise faults[0]
    return step_of(table, PLAUSIBLE_STEP_MS)
