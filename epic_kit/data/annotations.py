"""Annotation files: training labels, test templates, and the labels that a submission is scored on."""

import numpy as np

from epic_kit.constants import DIMENSIONS, HIGHEST, LABEL_STEP_MS, LOWEST
from epic_kit.data.clock import regular_times, resample, step_of
from epic_kit.data.header import FileFault
from epic_kit.data.table import Table, read_table

PLAUSIBLE_STEP_MS = 5  # ratings 1 apart are a second apart, not a millisecond


def parse_template(content: bytes, source: str) -> np.ndarray:
    """A template's times. Its values, which may be the answers, are never parsed."""
    table = read_table(content, source)
    step_of(table, PLAUSIBLE_STEP_MS)
    return table.time_ms


def parse_test_labels(content: bytes, source: str) -> tuple[np.ndarray, np.ndarray]:
    """The times and the ratings, row for row."""
    table, _ = _parse_ratings(content, source)
    if faults := table.cell_faults(np.isnan(table.values), "but scoring needs every label"):
        raise faults[0]
    return table.time_ms, table.values


def parse_training_labels(content: bytes, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Times on the 50 ms grid and the ratings there. What was left unrated is left out."""
    table, step_ms = _parse_ratings(content, source)
    first, last = np.round(table.time_ms[[0, -1]] / LABEL_STEP_MS) * LABEL_STEP_MS
    grid_ms = regular_times(first, last, 1000 / LABEL_STEP_MS)
    values = resample(table.time_ms, table.values, step_ms, grid_ms)
    rated = ~np.isnan(values).any(axis=1)
    if not rated.any():
        raise FileFault(source, None, "no stretch of it has both valence and arousal.")
    return grid_ms[rated], values[rated]


def off_scale(table: Table) -> list[FileFault]:
    outside = np.isfinite(table.values) & ((table.values < LOWEST) | (table.values > HIGHEST))
    return table.cell_faults(outside, f"outside the range {LOWEST} to {HIGHEST}")


def _parse_ratings(content: bytes, source: str) -> tuple[Table, float]:
    table = read_table(content, source, DIMENSIONS)
    if np.isnan(table.values).all():
        raise table.fault(0, "valence and arousal are empty throughout: this is a template, not labels.")
    if faults := off_scale(table) + table.cell_faults(np.isinf(table.values), "which is not a rating"):
        raise faults[0]
    return table, step_of(table, PLAUSIBLE_STEP_MS)
