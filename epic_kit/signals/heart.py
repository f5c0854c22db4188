"""Heartbeats from ECG and from the pulse wave, and the tracks that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from epic_kit.core.series import Signal
from epic_kit.signals.sensor import Sensor, band, between_events, unbroken_intervals

SHORTEST_S, LONGEST_S = 0.27, 2.0  # 220 and 30 beats a minute
FEWEST_INTERVALS = 3  # in a row; three beats or fewer are no rhythm
IRREGULAR = 0.35  # an interval this far from its neighbours' median holds a missed or a false beat
NEIGHBOURS = 9
ECG_LOWEST_HZ, BVP_LOWEST_HZ = 62.0, 15.0  # below these a sampled wave cannot place a beat
SHORTEST_RECORDING_S = 3.0


@dataclass(frozen=True)
class Beats:
    sensor: Sensor
    time_s: np.ndarray  # [beats]
    intervals_s: np.ndarray  # [beats - 1], NaN where not to be trusted

    def track(self, per_interval: np.ndarray) -> np.ndarray:
        return between_events(self.sensor, self.time_s, np.where(np.isnan(self.intervals_s), np.nan, per_interval))

    def rate_bpm(self) -> np.ndarray:
        return self.track(60 / self.intervals_s)

    def variability_ms(self) -> np.ndarray:
        """The root mean square of successive differences (RMSSD) over about ten beats."""
        squares = np.diff(self.intervals_s, prepend=np.nan) ** 2
        total = scipy.ndimage.convolve1d(np.nan_to_num(squares), np.ones(NEIGHBOURS), mode="constant")
        count = scipy.ndimage.convolve1d(np.isfinite(squares) * 1.0, np.ones(NEIGHBOURS), mode="constant")
        return self.track(1000 * np.sqrt(total / np.where(count > 1, count, np.nan)))


def tracks(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    sources = [ecg_beats(Sensor(signals["ecg"], time_ms))] if "ecg" in signals else []
    of_pulse = {}
    if "bvp" in signals:
        pulse, amplitudes = pulse_beats(Sensor(signals["bvp"], time_ms))
        of_pulse["pulse_amplitude"] = pulse.track(amplitudes)
        if sources:
            of_pulse["pulse_transit_ms"] = transit_ms(sources[0], pulse)
        sources.append(pulse)
    return {
        "heart_rate_bpm": _first_known([beats.rate_bpm() for beats in sources]),
        "heart_rate_variability_ms": _first_known([beats.variability_ms() for beats in sources]),
    } | of_pulse


def _first_known(tracks: list[np.ndarray]) -> np.ndarray:
    return np.where(np.isnan(tracks[0]), tracks[-1], tracks[0])


def ecg_beats(ecg: Sensor) -> Beats:
    from sleepecg import detect_heartbeats

    wave, rate_hz = ecg.decimated(200)
    if not _usable(ecg, wave, rate_hz, ECG_LOWEST_HZ):
        return _no_beats(ecg)
    qrs = band(wave, rate_hz, 5, 30)
    # Typical extremes over a slow beat's length, so that an artefact decides neither polarity nor thresholds.
    starts = np.arange(0, len(qrs), round(LONGEST_S * rate_hz))
    starts_live = ~ecg.missing[np.minimum(starts * round(ecg.rate_hz / rate_hz), len(ecg.missing) - 1)]
    extremes = np.array([np.maximum.reduceat(qrs, starts), -np.minimum.reduceat(qrs, starts)])
    up, down = np.quantile(extremes[:, starts_live] if starts_live.any() else extremes, 0.7, axis=1)
    qrs = qrs if up >= down else -qrs  # the larger deflection points up, whichever way the leads lie
    limit = 1.5 * max(up, down) + 1e-30
    found = detect_heartbeats(qrs.clip(-limit, limit), rate_hz)
    reach = round(0.06 * rate_hz)
    peaks = np.unique((found + _around(qrs, found, reach).argmax(1) - reach).clip(0, len(qrs) - 1))
    shapes = _around(qrs, peaks, round(0.25 * rate_hz))
    # Noise and mains hum also have peaks, but not ones that tower over their surroundings.
    towering = qrs[peaks] > 5 * np.median(np.abs(shapes), axis=1)
    return _trusted(ecg, qrs, rate_hz, peaks, towering & (_likeness(shapes) > 0.75))


def pulse_beats(bvp: Sensor) -> tuple[Beats, np.ndarray]:
    """Beats at the steepest point of each upstroke, and the pulse's amplitude over each interval."""
    wave, rate_hz = bvp.decimated(100)
    if not _usable(bvp, wave, rate_hz, BVP_LOWEST_HZ):
        return _no_beats(bvp), np.empty(0)
    pulse = band(scipy.ndimage.median_filter(wave, 2 * round(0.02 * rate_hz) + 1), rate_hz, 0.5, 6)
    rise = np.gradient(pulse)
    steepest = scipy.ndimage.maximum_filter1d(rise, round(LONGEST_S * rate_hz))
    peaks, _ = scipy.signal.find_peaks(rise, height=0.55 * steepest, distance=SHORTEST_S * rate_hz)
    likeness = _likeness(_around(rise, peaks, round(0.5 * rate_hz)))
    beats = _trusted(bvp, rise, rate_hz, peaks, (likeness > 0.7) & (_local_median(likeness) > 0.85))
    return beats, (np.maximum.reduceat(pulse, peaks) - np.minimum.reduceat(pulse, peaks))[:-1]


def transit_ms(heart: Beats, pulse: Beats) -> np.ndarray:
    """The delay from each heartbeat to the pulse that it sends."""
    arrivals_s = np.append(pulse.time_s[:-1][np.isfinite(pulse.intervals_s)], np.inf)
    arrivals_s += heart.sensor.time_s[0] - pulse.sensor.time_s[0]
    sent_s = heart.time_s[:-1]
    delay_s = arrivals_s[np.searchsorted(arrivals_s, sent_s)] - sent_s
    return heart.track(np.where(delay_s < heart.intervals_s, 1000 * delay_s, np.nan))


def _usable(sensor: Sensor, wave: np.ndarray, rate_hz: float, lowest_hz: float) -> bool:
    if rate_hz < lowest_hz or sensor.gaps.all():
        return False
    moving = np.flatnonzero(wave != wave[:1])  # the beat detector skips a flat start
    return len(moving) > 0 and len(wave) - moving[0] >= SHORTEST_RECORDING_S * rate_hz


def _no_beats(sensor: Sensor) -> Beats:
    return Beats(sensor, np.empty(0), np.empty(0))


def _around(wave: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    """[len(at), 2 * reach + 1]"""
    return wave.take(at[:, None] + np.arange(-reach, reach + 1), mode="clip")


def _likeness(shapes: np.ndarray) -> np.ndarray:
    """Each beat's correlation with the recording's typical beat."""
    if not len(shapes):
        return np.empty(0)
    shapes = shapes - shapes.mean(1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-30
    typical = np.median(shapes, axis=0)
    return np.einsum("ij,j", shapes, typical) / (np.linalg.norm(typical) + 1e-30)


def _local_median(values: np.ndarray) -> np.ndarray:
    """The median of the nearest few values; near an end, of the first or the last few."""
    size = min(NEIGHBOURS, len(values))
    if not size:
        return values
    medians = np.median(np.lib.stride_tricks.sliding_window_view(values, size), axis=1)
    return medians.take(np.arange(len(values)) - size // 2, mode="clip")


def _trusted(sensor: Sensor, wave: np.ndarray, rate_hz: float, peaks: np.ndarray, good: np.ndarray) -> Beats:
    if len(peaks) <= FEWEST_INTERVALS:
        return Beats(sensor, peaks / rate_hz, np.full(len(peaks[1:]), np.nan))
    # A parabola through each peak places it between samples, which variability needs at 100 Hz.
    before, top, after = _around(wave, peaks, 1).T
    time_s = (
        peaks + (0.5 * (before - after) / np.minimum(before - 2 * top + after, -1e-30)).clip(-0.49, 0.49)
    ) / rate_hz
    intervals_s = unbroken_intervals(sensor, time_s)
    regular = np.abs(intervals_s / _local_median(np.diff(time_s)) - 1) < IRREGULAR
    trusted = good[1:] & good[:-1] & regular & (intervals_s > SHORTEST_S) & (intervals_s < LONGEST_S)
    trusted = scipy.ndimage.binary_opening(trusted, np.ones(FEWEST_INTERVALS))
    return Beats(sensor, time_s, np.where(trusted, intervals_s, np.nan))
