"""A recording's sensors, turned into slow tracks in physical units."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Series, Signal
from epic_kit.signals import heart, skin, slow
from epic_kit.signals.extractor import Extractor as Extractor
from epic_kit.signals.sensor import STEP_MS, TRACK_HZ

LONGEST_DAYS = 31  # pauses included, since the tracks have a row for every step
_NO_SAMPLE = np.broadcast_to(np.float32(np.nan), 1)
_HEART = {"heart_rate_bpm": "bpm", "heart_rate_variability_ms": "ms"}
_PULSE = _HEART | {"pulse_amplitude": ""}  # an empty unit is the sensor's own
_SKIN = {"gsr_tonic_us": "µS", "gsr_phasic_us": "µS", "gsr_rise_us_per_s": "µS/s"}
# Of those that share a name, the first whose sensors are all present is used.
BUILT_IN = (
    Extractor("heart", ("ecg", "bvp"), _PULSE | {"pulse_transit_ms": "ms"}, heart.tracks),
    Extractor("heart", ("ecg",), _HEART, heart.tracks),
    Extractor("heart", ("bvp",), _PULSE, heart.tracks),
    Extractor("skin_conductance", ("gsr",), _SKIN, skin.conductance),
    Extractor("breathing", ("rsp",), {"breathing_rate_per_min": "1/min", "breathing_depth": ""}, slow.breathing),
    Extractor("temperature", ("skt",), {"temperature_change_c_per_min": "°C/min"}, skin.temperature),
    *(Extractor(name, (name,), {f"{name}_envelope": ""}, slow.muscle) for name in SENSORS if name.startswith("emg")),
)


def ready_track(column: str) -> Extractor:
    """An extractor that only brings a column, which is a feature already, to the tracks' rate."""
    return Extractor(column, (column,), {column: ""}, slow.resampled)


def extractors_for(sensors: Iterable[str], extractors: Sequence[Extractor] = ()) -> list[Extractor]:
    """The built-in extractors and then the given ones, without those that need another sensor."""
    present = set(sensors)
    built_in: dict[str, Extractor] = {}
    for extractor in BUILT_IN:
        if present.issuperset(extractor.sensors):
            built_in.setdefault(extractor.name, extractor)
    for extractor in extractors:
        if not isinstance(extractor, Extractor):
            raise EpicError(f"{extractor!r} is no extractor. Use epic_kit.Extractor(name, sensors, tracks, function).")
    chosen = [*built_in.values(), *(extractor for extractor in extractors if present.issuperset(extractor.sensors))]
    givers: dict[str, str] = {}
    for extractor in chosen:
        for track in extractor.tracks:
            if track in givers:
                raise EpicError(
                    f"The extractors {givers[track]!r} and {extractor.name!r} both give a track named {track!r}. "
                    "Rename it, or leave one out."
                )
            givers[track] = extractor.name
    return chosen


def track_names(sensors: Iterable[str], extractors: Sequence[Extractor] = ()) -> tuple[str, ...]:
    """The tracks of a recording with these sensors, in order."""
    return tuple(track for extractor in extractors_for(sensors, extractors) for track in extractor.tracks)


def tracks_of(sensor: str, extractors: Sequence[Extractor] = ()) -> tuple[str, ...]:
    """Every track that a sensor can feed. The heart's rate and variability are fed by both `ecg` and `bvp`."""
    alone = track_names([sensor])
    shared = ["pulse_transit_ms"] if sensor in ("ecg", "bvp") else []
    return (*alone, *shared, *(track for given in extractors if sensor in given.sensors for track in given.tracks))


def make_tracks(
    recording: Recording,
    extractors: Sequence[Extractor] = (),
    advance: Callable[[float], object] | None = None,
    made: dict[tuple, np.ndarray] | None = None,
) -> Series:
    """Tracks at 5 Hz. Which ones depends only on the sensors present; NaN marks where a sensor cannot tell.

    `advance` is called with each further share of the work that is done. The shares add up to 1. Calls on different
    sensors of one recording can share `made`, so that no extractor does the same work twice.
    """
    chosen = extractors_for(recording.signals, extractors)
    names = tuple(track for extractor in chosen for track in extractor.tracks)
    start_ms = recording.start_ms
    if (days := (recording.end_ms - start_ms) / 86_400_000) > LONGEST_DAYS:
        raise EpicError(
            f"The recording spans {days:,.1f} days, and the limit is {LONGEST_DAYS}. Check that its times are right "
            "and that all its sensors are on one clock, or split it."
        )
    steps = int((recording.end_ms - start_ms) / STEP_MS + 1e-5) + 1
    values = np.full((steps, len(names)), np.nan, np.float32)
    for extractor in chosen:
        key = start_ms, steps, extractor.sensors, *extractor.tracks
        columns = [names.index(track) for track in extractor.tracks]
        if made is not None and key in made:
            values[:, columns] = made[key]
            continue
        for signals in _pieces({sensor: recording.signals[sensor] for sensor in extractor.sensors}):
            covered = [signal.covers(start_ms, TRACK_HZ, steps) for signal in signals.values()]
            first, stop = min(part.start for part in covered), max(part.stop for part in covered)
            if first < stop:
                for name, track in extractor(signals, start_ms + STEP_MS * np.arange(first, stop)).items():
                    known = np.abs(track) <= np.finfo(np.float32).max
                    np.copyto(values[first:stop, names.index(name)], track, where=known)
        if made is not None:
            made[key] = values[:, columns]
        if advance:
            advance(len(extractor.sensors) / sum(len(each.sensors) for each in chosen))
    return Series(start_ms, TRACK_HZ, names, values)


def _pieces(stretches: Mapping[str, list[Signal]]) -> Iterator[dict[str, Signal]]:
    """Cut the recording in the middle of every pause, so that each piece has one stretch of each sensor."""
    pauses_ms = {
        sensor: [(before.end_ms + after.start_ms) / 2 for before, after in pairwise(signals)]
        for sensor, signals in stretches.items()
    }
    cuts_ms = sorted({-np.inf, np.inf}.union(*pauses_ms.values()))
    for from_ms, to_ms in pairwise(cuts_ms):
        piece = {
            sensor: _between(signals[np.searchsorted(pauses_ms[sensor], from_ms, "right")], from_ms, to_ms)
            for sensor, signals in stretches.items()
        }
        if starts_ms := [signal.start_ms for signal in piece.values() if len(signal.values)]:
            yield {
                sensor: signal if len(signal.values) else replace(signal, start_ms=min(starts_ms), values=_NO_SAMPLE)
                for sensor, signal in piece.items()
            }


def _between(signal: Signal, from_ms: float, to_ms: float) -> Signal:
    """A part of a signal, read-only so that no extractor can change what the next one gets."""
    first, stop = (
        int(np.ceil(min(max((time_ms - signal.start_ms) * signal.rate_hz / 1000, 0), len(signal.values))))
        for time_ms in (from_ms, to_ms)
    )
    values = signal.values[first:stop]
    values.flags.writeable = False
    return Signal(signal.start_ms + first * 1000 / signal.rate_hz, signal.rate_hz, values, signal.unit)


def sensor_gaps(tracks: Series, sensors: Iterable[str]) -> dict[str, float]:
    """Each sensor's share of gaps, from 0 to 1. Columns that feed no built-in or ready track are left out."""
    return {sensor: float(gaps.mean()) for sensor, gaps in gaps_by_sensor(tracks, sensors).items()}


def gaps_by_sensor(tracks: Series, sensors: Iterable[str]) -> dict[str, np.ndarray]:
    """The steps at which each sensor tells nothing."""
    gaps = {}
    for sensor in sensors:
        own = "pulse_amplitude" if sensor == "bvp" else (*track_names([sensor]), sensor)[0]
        if own in tracks.names:
            gaps[sensor] = np.isnan(tracks[own])
    if "ecg" in gaps and "pulse_transit_ms" in tracks.names:
        # Where there is a pulse, the heart rate may be the pulse's. Only a transit time shows that the ECG works too.
        gaps["ecg"] = np.where(np.isnan(tracks["pulse_amplitude"]), gaps["ecg"], np.isnan(tracks["pulse_transit_ms"]))
    return gaps
