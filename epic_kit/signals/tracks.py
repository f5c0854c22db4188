"""A recording's sensors, turned into slow tracks in physical units."""

import numpy as np

from epic_kit.core.series import Series
from epic_kit.signals import heart, slow
from epic_kit.signals.sensor import FLAT_S, TRACK_HZ, Sensor

FLAT_TEMPERATURE_S = 120.0  # a thermometer can rest on one of its steps for long


def make_tracks(recording: Series) -> Series:
    """Tracks at 5 Hz. Which ones depends only on the sensors present; NaN marks where a sensor cannot tell."""
    sensors = {name: _sensor(name, recording[name], recording.rate_hz) for name in recording.names}
    tracks = _heart_tracks(sensors.get("ecg"), sensors.get("bvp"))
    for name, make in (("gsr", slow.skin_conductance), ("rsp", slow.breathing), ("skt", slow.temperature)):
        if name in sensors:
            tracks |= make(sensors[name])
    tracks |= {f"{name}_envelope": slow.muscle_envelope(emg) for name, emg in sensors.items() if name.startswith("emg")}
    return Series(recording.start_ms, TRACK_HZ, tuple(tracks), np.stack([*tracks.values()], 1, dtype=np.float32))


def _sensor(name: str, values: np.ndarray, rate_hz: float) -> Sensor:
    if name == "gsr":  # no conductance at all means a loose electrode, however briefly
        values = np.where(values == 0, np.nan, values)
    return Sensor(values, rate_hz, FLAT_TEMPERATURE_S if name == "skt" else FLAT_S)


def _heart_tracks(ecg: Sensor | None, bvp: Sensor | None) -> dict[str, np.ndarray]:
    sources = [heart.ecg_beats(ecg)] if ecg else []
    of_pulse = {}
    if bvp:
        pulse, amplitudes = heart.pulse_beats(bvp)
        of_pulse["pulse_amplitude"] = pulse.track(amplitudes)
        if ecg:
            of_pulse["pulse_transit_ms"] = heart.transit_ms(sources[0], pulse)
        sources.append(pulse)
    if not sources:
        return {}
    return {
        "heart_rate_bpm": _first_known([beats.rate_bpm() for beats in sources]),
        "heart_rate_variability_ms": _first_known([beats.variability_ms() for beats in sources]),
    } | of_pulse


def _first_known(tracks: list[np.ndarray]) -> np.ndarray:
    return np.where(np.isnan(tracks[0]), tracks[-1], tracks[0])
