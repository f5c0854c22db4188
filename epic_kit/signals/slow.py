"""Tracks of the skin, the breath and the muscles."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from epic_kit.core.series import Signal
from epic_kit.signals.sensor import TRACK_HZ, Sensor, band, between_events, slope, unbroken_intervals

SHORTEST_BREATH_S, LONGEST_BREATH_S = 1.0, 15.0
RAW_EMG_CROSSINGS_HZ = 10.0


def skin_conductance(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    raw = signals["gsr"]
    gsr = Sensor(replace(raw, values=np.where(raw.values == 0, np.nan, raw.values)), time_ms)
    smooth = band(gsr.level, TRACK_HZ, 0, 0.5)
    tonic = band(smooth, TRACK_HZ, 0, 0.05)
    return {
        "gsr_tonic_us": gsr.marked(tonic),
        "gsr_phasic_us": gsr.marked(smooth - tonic),
        "gsr_rise_us_per_s": gsr.marked(slope(smooth).clip(0)),  # only sweating raises conductance
    }


def temperature(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    skt = Sensor(signals["skt"], time_ms, 120)
    return {"temperature_change_c_per_min": skt.marked(60 * slope(band(skt.level, TRACK_HZ, 0, 0.05)))}


def breathing(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    rsp = Sensor(signals["rsp"], time_ms)
    chest = band(rsp.level, TRACK_HZ, 0, 0.9)
    swing = _typical_size(rsp, chest - band(chest, TRACK_HZ, 0, 0.05))
    # Filtered noise swings about as far as what the filter took out; a breath swings much further.
    noise = _typical_size(rsp, rsp.level - chest)
    peaks, _ = scipy.signal.find_peaks(
        chest, prominence=max(0.35 * swing, 4 * noise), wlen=2 * LONGEST_BREATH_S * TRACK_HZ
    )
    peak_s = rsp.time_s[peaks]
    intervals_s = unbroken_intervals(rsp, peak_s)
    trusted = (intervals_s >= SHORTEST_BREATH_S) & (intervals_s <= LONGEST_BREATH_S)
    trusted = scipy.ndimage.binary_opening(trusted, np.ones(2))
    depths = (chest[peaks][1:] + chest[peaks][:-1]) / 2 - np.minimum.reduceat(chest, peaks)[:-1]
    return {
        "breathing_rate_per_min": between_events(rsp, peak_s, np.where(trusted, 60 / intervals_s, np.nan)),
        "breathing_depth": between_events(rsp, peak_s, np.where(trusted, depths, np.nan)),
    }


def _typical_size(sensor: Sensor, deviations: np.ndarray) -> float:
    """A size that neither gaps nor a few artefacts move."""
    return 0.0 if sensor.gaps.all() else float(np.quantile(np.abs(deviations[~sensor.gaps]), 0.85))


def resampled(column: str, signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    sensor = Sensor(signals[column], time_ms, 0)
    return {column: sensor.marked(sensor.level)}


def muscle(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_envelope": muscle_envelope(Sensor(emg, time_ms)) for name, emg in signals.items()}


def muscle_envelope(emg: Sensor) -> np.ndarray:
    """Muscle activity in the sensor's units.

    Raw EMG carries it in the size of a fast oscillation about zero. CASE's EMG is already an envelope, on an
    offset, and carries it in its level. Any signal that stays off zero gets the sum of both, which also serves
    raw EMG on an amplifier's offset.
    """
    fast = emg.values - scipy.ndimage.uniform_filter1d(emg.values, max(3, round(0.025 * emg.rate_hz)) | 1)
    envelope = np.sqrt(emg.per_step(np.square(fast, out=fast)))
    crossings = np.count_nonzero(np.diff(emg.values > 0))
    if crossings < RAW_EMG_CROSSINGS_HZ * np.count_nonzero(~emg.gaps) / TRACK_HZ:
        envelope += emg.level
    return emg.marked(envelope)
