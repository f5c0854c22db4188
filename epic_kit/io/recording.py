"""A recording of any format as a `Recording`, and a `Recording` as a model's inputs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Series, Signal
from epic_kit.io.clock import rate_of, regular_times, resample, step_of
from epic_kit.io.columns import read_columns as read_columns
from epic_kit.io.options import TIME, ReadOptions
from epic_kit.io.table import read_table
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.units import in_standard_units

Inputs = Literal["tracks", "raw"]
RAW_HZ = 1000.0
LARGEST_VALUE = 1e15  # its square still fits float32
NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Session:
    """A recording, with what else its file tells."""

    recording: Recording
    stimuli: list[tuple[str, float, float]] = field(default_factory=list)  # each stretch, its first and last time in ms


def read_recording(source: Any, options: ReadOptions = NO_OPTIONS) -> Recording:
    """Read a path of any format, or a data frame. Stated units are converted."""
    return read_session(source, options).recording


def read_session(source: Any, options: ReadOptions = NO_OPTIONS) -> Session:
    """`read_recording`, with the stretches of the `stimulus_column` if the source has one. An empty cell gives ""."""
    on_disk = isinstance(source, str | os.PathLike)
    content = Path(source).read_bytes() if on_disk else source.to_csv(index=False).encode()
    name = str(source) if on_disk else "the data frame"
    series = parse_recording(content, name, options.channels)
    signals = Recording.of(series).signals
    for sensor, unit in options.units:
        if sensor in signals:
            signals[sensor] = [replace(signals[sensor][0], unit=unit)]
    stimuli = []
    if column := options.stimulus_column:
        table = read_columns(source, texts=[column], times=[TIME], time_unit="ms")
        if (ids := table.texts.get(column)) is not None:
            firsts, time_ms = np.flatnonzero(np.r_[True, ids[1:] != ids[:-1]]), table.times_ms[TIME]
            lasts = np.r_[firsts[1:], len(ids)] - 1
            stimuli = [(str(ids[a]), float(time_ms[a]), float(time_ms[b])) for a, b in zip(firsts, lasts, strict=True)]
    return Session(in_standard_units(Recording(signals), name), stimuli)


def files_of(path: Path) -> list[Path]:
    """Every file whose bytes decide what `read_recording(path)` gives."""
    return [path]


def is_recording(path: Path) -> bool:
    """Whether a file or folder is a recording of its own, by its name."""
    return path.suffix.lower() == ".csv" and path.is_file()


def parse_recording(content: bytes, source: str, channels: tuple[str, ...] = ()) -> Series:
    if unknown := set(channels) - set(SENSORS):
        raise EpicError(f"Unknown sensor {', '.join(sorted(unknown))}; choose from {', '.join(SENSORS)}.")
    wanted = [name for name in SENSORS if name in channels or not channels]
    table = read_table(content, source, wanted, required=bool(channels))
    if any(np.fmax.reduce(np.abs(column)) > LARGEST_VALUE for column in table.columns):
        raise table.cell_faults(np.abs(table.values) > LARGEST_VALUE, "which no sensor reads")[0]
    step_ms = step_of(table)
    start_ms, rate_hz = float(table.time_ms[0]), rate_of(step_ms)
    values = np.array(table.columns, np.float32).T
    values = resample(table.time_ms, values, step_ms, regular_times(start_ms, table.time_ms[-1], rate_hz))
    return Series(start_ms, rate_hz, table.names, values)


def as_inputs(
    recording: Recording | Series,
    inputs: Inputs,
    extractors: Sequence[Extractor] = (),
    advance: Callable[[float], object] | None = None,
) -> Series:
    """What a model reads: the recording's slow tracks, or its sensors at 1 kHz."""
    recording = Recording.of(recording) if isinstance(recording, Series) else recording
    if inputs == "tracks":
        from epic_kit.signals.tracks import make_tracks

        return make_tracks(recording, extractors, advance)
    start_ms = recording.start_ms
    steps = round((recording.end_ms - start_ms) * RAW_HZ / 1000) + 1
    values = np.full((len(recording.signals), steps), np.nan, np.float32)
    for row, stretches in zip(values, recording.signals.values(), strict=True):
        for signal in stretches:
            part = signal.covers(start_ms, RAW_HZ, steps)
            row[part] = _at_raw_rate(signal, start_ms + part.start * 1000 / RAW_HZ, part.stop - part.start)
    return Series(start_ms, RAW_HZ, tuple(recording.signals), values.T)


def _at_raw_rate(signal: Signal, start_ms: float, steps: int) -> np.ndarray:
    values = signal.values
    if signal.rate_hz == RAW_HZ and len(values) == steps and abs(signal.start_ms - start_ms) < 0.01:
        return values
    if reach := int(signal.rate_hz / RAW_HZ / 2):  # average first, or what lies above 500 Hz would alias
        values = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1).mean(axis=-1)
    return np.interp(start_ms + np.arange(steps) * (1000 / RAW_HZ), signal.time_ms, values)
