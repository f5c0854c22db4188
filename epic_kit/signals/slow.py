"""Tracks of the breath and the muscles, and columns that are tracks already."""

from collections.abc import Mapping

import numpy as np
import scipy

from epic_kit.core.series import Signal
from epic_kit.signals.events import Events, between_samples, in_a_row, local_quantile, no_accident, unbroken_intervals
from epic_kit.signals.sensor import FLAT_S, MOSTLY, TRACK_HZ, Sensor, absent, local_share, low_pass

SHORTEST_BREATH_S, LONGEST_BREATH_S = 1.0, 15.0
RSP_LOWEST_HZ = 1.9  # below this, quick breaths would pass for slow ones
FLAT_BREATH_S = 5.0
SLOW_PULSE_S = 1.5  # 40 beats a minute
BREATHS = 15  # the neighbours by which a breath is judged
RAW_EMG_CROSSINGS_HZ = 10.0


def breathing(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    found = breaths(signals["rsp"], time_ms)
    return {"breathing_rate_per_min": found.rate_per_min(), "breathing_depth": found.track(found.sizes)}


def breaths(signal: Signal, time_ms: np.ndarray) -> Events:
    """The top of each breath, and its depth."""
    rsp = Sensor.checked(signal, time_ms, FLAT_BREATH_S)
    if rsp.rate_hz < RSP_LOWEST_HZ:
        return Events.none(rsp)
    level = _without_spikes(rsp.level)
    chest = low_pass(level, 0.9)
    # The median keeps one deep breath from ringing in the baseline.
    baseline = low_pass(scipy.ndimage.median_filter(chest, round(LONGEST_BREATH_S * TRACK_HZ)), 0.05)
    swing = chest - baseline
    # Filtered noise swings about as far as what the filter takes out; a breath swings much further.
    noise = _local_size(level - low_pass(level, 1.5)) + 1e-6 * np.abs(chest)  # and float32's own
    peaks, found = scipy.signal.find_peaks(swing, prominence=5 * noise, wlen=2 * LONGEST_BREATH_S * TRACK_HZ)
    peaks = peaks[_stands_out(peaks, found["prominences"], rsp.steps)]
    if len(peaks) < 3:
        return Events.none(rsp)
    peak_s = rsp.time_s[0] + between_samples(swing, peaks) / TRACK_HZ
    intervals_s = unbroken_intervals(rsp, peak_s)
    troughs, middles = np.minimum.reduceat(chest, peaks)[:-1], (peaks[1:] + peaks[:-1]) // 2
    depths = np.maximum((chest[peaks[1:]] + chest[peaks[:-1]]) / 2 - troughs, 1e-30)
    clarity = depths / (1.5 * noise[middles] + 1e-30)
    # Drift has peaks too. Breaths follow one another evenly, or else are clear and far outweigh the baseline's moves.
    deviation = _local_deviation(swing)
    outweighs = (deviation > 2.5 * _local_deviation(baseline))[middles]
    trusted = _even(np.diff(peak_s), depths, troughs, clarity) | (outweighs & (clarity > 15))
    # Deep breaths nearby do not vouch for shallow ones.
    trusted &= (depths > 0.6 * deviation[middles]) | _in_step(np.diff(peak_s), depths)
    # While the breath is held, the heart's faint ripple is as even as breathing.
    usual = scipy.ndimage.maximum_filter1d(deviation, round(120 * TRACK_HZ))[middles]
    trusted &= (np.diff(peak_s) > SLOW_PULSE_S) | (depths > 0.4 * usual)
    trusted = no_accident(trusted, trusted, 8)
    trusted &= (intervals_s >= SHORTEST_BREATH_S) & (intervals_s <= LONGEST_BREATH_S) & (clarity > 2.5)
    trusted &= depths < 3.5 * local_quantile(depths, 9, 0.75)  # the belt has slipped; a sigh is not so deep
    # A long interval next to a gap has most likely lost a breath to it.
    inner, known_s = local_share(~trusted, 1)[trusted] == 0, intervals_s[trusted]
    trusted[trusted] = inner | (known_s < 1.5 * local_quantile(known_s, 9))
    return Events(rsp, peak_s, np.where(in_a_row(trusted, 2), intervals_s, np.nan), depths)


def _without_spikes(level: np.ndarray) -> np.ndarray:
    """The level without jolts that are too brief to hide a breath."""
    calm = scipy.ndimage.median_filter(level, 5)
    return np.where(np.abs(level - calm) > 10 * _local_size(np.diff(level, prepend=level[0])), calm, level)


def _in_step(intervals_s: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The runs of four breaths or more, of which each is about as long and as deep as the last."""
    alike = in_a_row((np.abs(np.diff(np.log(intervals_s))) < 0.25) & (np.abs(np.diff(np.log(depths))) < 0.4), 3)
    return np.append(alike, False) | np.append(False, alike)


def _local_size(track: np.ndarray) -> np.ndarray:
    """A size that a few artefacts do not move."""
    return scipy.ndimage.percentile_filter(np.abs(track), 80, round(10 * TRACK_HZ) | 1)


def _local_deviation(track: np.ndarray) -> np.ndarray:
    """The standard deviation over a minute."""
    centred = track - track.mean()
    mean, square = scipy.ndimage.uniform_filter1d(np.stack([centred, centred**2]), round(60 * TRACK_HZ))
    return np.sqrt(np.maximum(square - mean**2, 0))


def _even(intervals_s: np.ndarray, depths: np.ndarray, troughs: np.ndarray, clarity: np.ndarray) -> np.ndarray:
    """Where one breath is much like the next, in its length, its depth and the level that it returns to."""
    changes = np.diff(np.log(intervals_s)), np.diff(np.log(depths)), np.diff(troughs) / depths[1:]
    length, depth, level = (local_quantile(np.abs(np.append(change, change[-1])), BREATHS) for change in changes)
    allowed = np.where(local_quantile(clarity, BREATHS) > 15, 0.3, 0.15)
    allowed *= min(1, len(depths) / 8)  # a few peaks can be alike by chance
    return (length < allowed) & (length + depth + np.minimum(level, 0.3) < 2.3 * allowed + 0.1)


def _stands_out(peaks: np.ndarray, prominences: np.ndarray, steps: int) -> np.ndarray:
    """Which peaks are no mere ripple between larger ones. One side will do: breathing can turn shallow at once."""
    sizes = np.zeros(steps)
    sizes[peaks] = prominences
    reach = round(LONGEST_BREATH_S / 2 * TRACK_HZ) | 1
    before, after = (
        scipy.ndimage.maximum_filter1d(sizes, reach, origin=origin, mode="mirror")[peaks]
        for origin in (reach // 2, -(reach // 2))
    )
    return prominences > 0.2 * np.minimum(before, after)


def muscle(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    """Muscle activity.

    Raw EMG carries it in the size of a fast oscillation about zero. CASE's EMG is already an envelope, on an
    offset, and carries it in its level. Any signal that stays off zero gets the sum of both, which also serves
    raw EMG on an amplifier's offset.
    """
    [(name, signal)] = signals.items()
    emg = Sensor.checked(signal, time_ms, 2.0 if signal.rate_hz >= 200 else FLAT_S)
    size = max(3, round(0.025 * emg.rate_hz)) | 1
    crossings = 0

    def fast_power(part: slice) -> np.ndarray:
        nonlocal crossings
        first = max(part.start - size, 0)
        wider, values = emg.values[first : part.stop + size], emg.values[part]
        crossings += int(np.count_nonzero(np.diff(values > 0)))
        fast = values - scipy.ndimage.uniform_filter1d(wider, size)[part.start - first : part.stop - first]
        return np.square(fast, out=fast)

    # The lines that bridge missing samples hold no power.
    envelope = np.sqrt(emg.per_step(fast_power) / np.maximum(1 - emg.missing_share, MOSTLY))
    if crossings < RAW_EMG_CROSSINGS_HZ * np.count_nonzero(~emg.gaps) / TRACK_HZ:
        envelope += emg.level
    else:
        envelope += _level_apart_from_noise(emg, envelope)
    return {f"{name}_envelope": emg.marked(envelope)}


def _level_apart_from_noise(emg: Sensor, envelope: np.ndarray) -> np.ndarray:
    """The level where it stays off zero, if the crossings elsewhere are noise in an envelope's place; else 0.

    Raw EMG may stay off zero too when at rest, but then its bursts have the same offset.
    """
    off_zero = local_share(np.abs(emg.level) > 3 * envelope, round(5 * TRACK_HZ)) > 0.5
    calm, crossing = emg.level[off_zero & ~emg.gaps], emg.level[~off_zero & ~emg.gaps]
    if not len(calm) or not len(crossing):
        return np.where(off_zero, emg.level, 0)
    return np.where(off_zero & (abs(np.median(calm) - np.median(crossing)) > 0.5 * crossing.std()), emg.level, 0)


def resampled(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    """A column that is a track already. It may hold a value for as long as it likes."""
    [(name, signal)] = signals.items()
    column = Sensor(signal, time_ms, absent(signal.values))
    return {name: column.marked(column.level)}
