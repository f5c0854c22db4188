"""One subject's recordings, put on that subject's own scale."""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads its parts when first used; a report needs none

from epic_kit.core.series import Series

TRAIT_S = 5.0
UNSETTLED = 1 / 3  # the share of a recording in which ratings and body still answer the video's onset


def normalise(recordings: Sequence[Series]) -> list[Series]:
    """Centre each column on its median over all the recordings, scale it, and compress its tails. Gaps stay NaN."""
    columns = [column[np.isfinite(column)] for column in np.concatenate([series.values for series in recordings]).T]
    centres = np.array([np.median(known) if len(known) else 0 for known in columns], np.float32)
    spreads = [
        np.abs(known - centre).mean() if len(known) else 0 for known, centre in zip(columns, centres, strict=True)
    ]
    scales = np.array([spread or 1 for spread in spreads], np.float32)
    return [_with(series, series.names, np.arcsinh((series.values - centres) / scales)) for series in recordings]


def traits(recordings: Sequence[Series]) -> list[Series]:
    """Each track's local level and restlessness, in the subject's standard deviations. A gap counts as average."""
    size = round(TRAIT_S * recordings[0].rate_hz)
    local = []
    for series in recordings:
        both = np.hstack([series.values, np.abs(np.diff(series.values, axis=0, prepend=np.nan))])
        known = scipy.ndimage.uniform_filter1d(np.isfinite(both) * 1.0, size, axis=0)
        total = scipy.ndimage.uniform_filter1d(np.nan_to_num(both), size, axis=0)
        local.append(total / np.where(known > 0.5, known, np.nan))
    settled = np.concatenate([values[int(UNSETTLED * len(values)) :] for values in local])
    count = np.isfinite(settled).sum(0).clip(1)
    mean = np.nansum(settled, 0) / count
    deviation = np.sqrt(np.nansum((settled - mean) ** 2, 0) / count)
    scale = np.where(deviation > 1e-6, deviation, np.inf)
    names = recordings[0].names + tuple(f"{name}_restlessness" for name in recordings[0].names)
    return [
        _with(series, names, np.nan_to_num((values - mean) / scale).clip(-5, 5))
        for series, values in zip(recordings, local, strict=True)
    ]


def _with(series: Series, names: tuple[str, ...], values: np.ndarray) -> Series:
    return Series(series.start_ms, series.rate_hz, names, values.astype(np.float32, copy=False))
