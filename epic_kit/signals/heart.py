"""Heartbeats from ECG and from the pulse wave, and the tracks that follow from them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import scipy

from epic_kit.core.series import Signal
from epic_kit.signals.detectors import LONGEST_S, NEIGHBOURS, Found, r_peaks, upstrokes
from epic_kit.signals.events import Events, in_a_row, local_quantile, no_accident, unbroken_intervals
from epic_kit.signals.sensor import TRACK_HZ, Sensor, runs

SHORTEST_S = 0.27  # 220 beats a minute
FEWEST_INTERVALS = 3  # in a row; three beats or fewer are no rhythm
IRREGULAR = 0.35  # an interval this far from its neighbours' median holds a missed or a false beat
ECG_LOWEST_HZ, BVP_LOWEST_HZ = 40.0, 15.0  # below these a sampled wave cannot place a beat
SHORTEST_RECORDING_S = 3.0
FLAT_S = 3.0
PIECE_S, OVERLAP_S = 600.0, 15.0  # beats are found piece by piece, which bounds the memory


def tracks(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    """The tracks of `ecg`, `bvp` or both. The pulse gives the rate and its variability where the ECG cannot."""
    heart = ecg_beats(signals["ecg"], time_ms) if "ecg" in signals else None
    pulse = pulse_beats(signals["bvp"], time_ms) if "bvp" in signals else None
    sources = [beats for beats in (heart, pulse) if beats]
    found = {
        "heart_rate_bpm": _first_known([beats.rate_per_min() for beats in sources]),
        "heart_rate_variability_ms": _first_known([_variability_ms(beats) for beats in sources]),
    }
    if pulse:
        found["pulse_amplitude"] = pulse.track(pulse.sizes)
    if heart and pulse:
        found["pulse_transit_ms"] = _transit_ms(heart, pulse)
    return found


def _first_known(tracks: list[np.ndarray]) -> np.ndarray:
    return np.where(np.isnan(tracks[0]), tracks[-1], tracks[0])


def _variability_ms(beats: Events) -> np.ndarray:
    """The root mean square of successive differences (RMSSD) over about ten beats."""
    squares = np.diff(beats.intervals_s, prepend=np.nan) ** 2
    total = scipy.ndimage.convolve1d(np.nan_to_num(squares), np.ones(NEIGHBOURS), mode="constant")
    count = scipy.ndimage.convolve1d(np.isfinite(squares) * 1.0, np.ones(NEIGHBOURS), mode="constant")
    return beats.track(1000 * np.sqrt(total / np.where(count > 1, count, np.nan)))


def _transit_ms(heart: Events, pulse: Events) -> np.ndarray:
    """The delay from each heartbeat to the pulse that it sends."""
    later_s = (pulse.sensor.signal.start_ms - heart.sensor.signal.start_ms) / 1000
    arrivals_s = np.append(pulse.time_s[:-1][np.isfinite(pulse.intervals_s)] + later_s, np.inf)
    sent_s = heart.time_s[:-1]
    delay_s = arrivals_s[np.searchsorted(arrivals_s, sent_s)] - sent_s
    return heart.track(np.where(delay_s < heart.intervals_s, 1000 * delay_s, np.nan))


def ecg_beats(signal: Signal, time_ms: np.ndarray) -> Events:
    """Beats at the largest deflection of each QRS complex."""
    ecg = Sensor.checked(signal, time_ms, FLAT_S)
    return _beats(ecg, r_peaks, 200) if ecg.rate_hz >= ECG_LOWEST_HZ else Events.none(ecg)


def pulse_beats(signal: Signal, time_ms: np.ndarray) -> Events:
    """Beats at the steepest point of each upstroke, with the pulse's amplitude."""
    bvp = Sensor.checked(signal, time_ms, FLAT_S)
    return _beats(bvp, upstrokes, 100) if bvp.rate_hz >= BVP_LOWEST_HZ else Events.none(bvp)


def _beats(sensor: Sensor, detect: Callable[[np.ndarray, float], Found], enough_hz: float) -> Events:
    found = [np.empty((3, 0))]
    for piece, kept in _pieces(sensor):
        wave, rate_hz, delay_s = _at_working_rate(sensor.values[piece], sensor.rate_hz, enough_hz)
        places, good, sizes = detect(wave, rate_hz)
        time_s = piece.start / sensor.rate_hz + delay_s + places / rate_hz
        inside = (time_s >= kept.start / sensor.rate_hz) & (time_s < kept.stop / sensor.rate_hz)
        found.append(np.stack([time_s, good, sizes])[:, inside])
    time_s, good, sizes = np.concatenate(found, axis=1)
    if len(time_s) <= FEWEST_INTERVALS:
        return Events.none(sensor)
    intervals_s = unbroken_intervals(sensor, time_s)
    regular = np.abs(intervals_s / local_quantile(np.diff(time_s), NEIGHBOURS) - 1) < IRREGULAR
    trusted = (good[1:] * good[:-1] > 0) & regular & (intervals_s > SHORTEST_S) & (intervals_s < LONGEST_S)
    trusted = in_a_row(no_accident(trusted, regular, 6), FEWEST_INTERVALS)
    # No heart halves or doubles its rate for a few beats and then returns.
    trusted[trusted] = np.abs(np.log2(intervals_s[trusted] / local_quantile(intervals_s[trusted], 41))) < 0.7
    return Events(sensor, time_s, np.where(in_a_row(trusted, FEWEST_INTERVALS), intervals_s, np.nan), sizes[:-1])


def _pieces(sensor: Sensor) -> Iterator[tuple[slice, slice]]:
    """The samples to search together, and those of them whose beats to keep. No piece holds a long gap."""
    live = ~in_a_row(sensor.gaps, round(LONGEST_S * TRACK_HZ))
    size, overlap = round(PIECE_S * sensor.rate_hz), round(OVERLAP_S * sensor.rate_hz)
    for first, stop in np.append(sensor.starts, len(sensor.values))[runs(live)]:
        if stop - first >= SHORTEST_RECORDING_S * sensor.rate_hz and not sensor.missing[first:stop].all():
            for at in range(first, stop, size):
                yield slice(max(at - overlap, first), min(at + size + overlap, stop)), slice(at, at + size)


def _at_working_rate(values: np.ndarray, rate_hz: float, enough_hz: float) -> tuple[np.ndarray, float, float]:
    """The samples about their mean, averaged down or interpolated up; their new rate; and the time of the first."""
    factor = max(1, int(rate_hz / enough_hz + 0.01))
    blocks = values[: len(values) // factor * factor].reshape(-1, factor)
    wave = np.einsum("ij->i", blocks, dtype=float) / factor
    wave -= wave.mean()
    if rate_hz < 0.45 * enough_hz:
        finer = int(np.ceil(0.9 * enough_hz / rate_hz))
        return scipy.signal.resample_poly(wave, finer, 1, padtype="line"), rate_hz * finer, 0.0
    return wave, rate_hz / factor, (factor - 1) / 2 / rate_hz
