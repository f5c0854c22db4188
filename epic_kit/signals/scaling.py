"""Trials as clips: each subject's recordings put on that subject's own scale, and their window features."""

from collections.abc import Sequence

import numpy as np

from epic_kit.core.clips import Clip, grouped
from epic_kit.core.series import Series
from epic_kit.core.settings import Settings
from epic_kit.core.trials import Targets, Trial

FLAT = 1e-6  # a smaller deviation is rounding
OUTLIER_SD = 5.0


def as_clips(trials: Sequence[Trial], targets: Targets, settings: Settings) -> list[Clip]:
    """Whole trials, each subject's scaled by that subject's own recordings among them."""
    clips = {}
    for places in grouped(range(len(trials)), lambda place: trials[place].subject).values():
        inputs = [trials[place].inputs for place in places]
        inputs = normalise(inputs) if settings.normalise else inputs
        features = window_features(inputs, settings) if settings.inputs == "tracks" else inputs
        for place, series, own in zip(places, inputs, features, strict=True):
            trial = trials[place]
            unknown = np.full((len(trial.time_ms), len(targets)), np.nan)
            labels = unknown if trial.labels is None else targets.standard(trial.labels)
            ids = trial.subject, trial.stimulus, trial.name
            clips[place] = Clip(*ids, series, own, trial.time_ms, labels, trial.rated_once)
    return [clips[place] for place in range(len(trials))]


def normalise(recordings: Sequence[Series]) -> list[Series]:
    """Centre each column on its median over all the recordings, scale it, and compress its tails. Gaps stay NaN."""
    columns = [column[np.isfinite(column)] for column in np.concatenate([series.values for series in recordings]).T]
    centres = np.array([np.median(known) if len(known) else 0 for known in columns], np.float32)
    spreads = [
        np.abs(known - centre).mean() if len(known) else 0 for known, centre in zip(columns, centres, strict=True)
    ]
    scales = np.array([spread or 1 for spread in spreads], np.float32)
    return [_with(series, series.names, np.arcsinh((series.values - centres) / scales)) for series in recordings]


def window_features(recordings: Sequence[Series], settings: Settings) -> list[Series]:
    """Each track's local level, then each one's restlessness, which is its mean absolute change.

    With `normalise` they are in the subject's standard deviations. A gap is 0, which is the subject's average.
    """
    local = []
    for series in recordings:
        both = np.hstack([series.values, np.abs(np.diff(series.values, axis=0, prepend=np.nan))])
        steps, reach = np.arange(len(both)), round(settings.smoothing_s * series.rate_hz) // 2
        total, known = np.hsplit(means_around(np.hstack([np.nan_to_num(both), np.isfinite(both)]), steps, reach), 2)
        local.append(total / np.where(known > 0.5, known, np.nan))
    if settings.normalise:
        settled = np.concatenate([values[int(settings.settling * len(values)) :] for values in local])
        count = np.isfinite(settled).sum(0).clip(1)
        mean = np.nansum(settled, 0) / count
        deviation = np.sqrt(np.nansum((settled - mean) ** 2, 0) / count)
        scale = np.where(deviation > FLAT, deviation, np.inf)
        local = [((values - mean) / scale).clip(-OUTLIER_SD, OUTLIER_SD) for values in local]
    names = recordings[0].names + tuple(f"{name}_restlessness" for name in recordings[0].names)
    return [_with(series, names, np.nan_to_num(values)) for series, values in zip(recordings, local, strict=True)]


def means_around(values: np.ndarray, steps: np.ndarray, reach: int | np.ndarray) -> np.ndarray:
    """The mean of the rows within `reach` of each of `steps`, as far as there are rows: [..., columns]."""
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, dtype=float, out=sums[1:])
    first, stop = np.maximum(steps - reach, 0), np.minimum(steps + reach + 1, len(values))
    return (sums[stop] - sums[first]) / (stop - first)[..., None]


def _with(series: Series, names: tuple[str, ...], values: np.ndarray) -> Series:
    return Series(series.start_ms, series.rate_hz, names, values.astype(np.float32, copy=False))
