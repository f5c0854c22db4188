"""A physiology file as a `Series`, and a `Series` as the network's inputs."""

from pathlib import Path
from typing import Literal

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Series
from epic_kit.io.clock import rate_of, regular_times, resample, step_of
from epic_kit.io.table import read_table

Inputs = Literal["tracks", "raw"]
RAW_HZ = 1000.0
LARGEST_VALUE = 1e15  # its square still fits float32


def read_recording(path: Path, channels: tuple[str, ...] = ()) -> Series:
    """Read the sensors in `channels`, or all that the file has, on a regular clock at the file's own rate."""
    return parse_recording(Path(path).read_bytes(), str(path), channels)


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


def as_inputs(recording: Series, inputs: Inputs) -> Series:
    """What the network reads: the recording's slow tracks, or its sensors at 1 kHz."""
    if inputs == "tracks":
        from epic_kit.signals.tracks import make_tracks

        return make_tracks(Recording.of(recording))
    if recording.rate_hz == RAW_HZ:
        return recording
    values, time_ms = recording.values, recording.time_ms
    if reach := int(recording.rate_hz / RAW_HZ / 2):  # average first, or what lies above 500 Hz would alias
        padded = np.pad(values, ((reach, reach), (0, 0)), mode="edge")
        values = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=0).mean(axis=-1)
    values = resample(time_ms, values, 1000 / recording.rate_hz, regular_times(time_ms[0], time_ms[-1], RAW_HZ))
    return Series(recording.start_ms, RAW_HZ, recording.names, values.astype(np.float32))
