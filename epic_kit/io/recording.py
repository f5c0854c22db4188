"""A recording of any format as a `Recording`, and a `Recording` as a model's inputs."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Series, Signal
from epic_kit.io.clock import LONGEST_PAUSES_MS
from epic_kit.io.devices import Pick, Signals, biopac, edf, empatica, opensignals, physionet
from epic_kit.io.header import FileFault
from epic_kit.io.names import Label, choose, listed, quote
from epic_kit.io.options import FASTEST_HZ, TIME, ReadOptions
from epic_kit.io.sheets import BLOCK_ROWS, PARQUET, Advance, open_sheet, require_size
from epic_kit.io.tabular import Samples, read_samples
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.units import in_standard_units

Inputs = Literal["tracks", "raw"]
RAW_HZ = 1000.0
NO_OPTIONS = ReadOptions()

_Device = Callable[[Path, Pick, Advance], Signals]
_DEVICES: dict[str, _Device] = {
    ".edf": edf.read,
    ".bdf": edf.read,
    ".acq": biopac.read,
    ".hea": physionet.read,
    ".zip": empatica.read,
}
_TABLES = (".csv", ".tsv", *PARQUET)


@dataclass(frozen=True)
class Session:
    """A recording, with what else its file tells."""

    recording: Recording
    stimuli: list[tuple[str, float, float]] = field(default_factory=list)  # each stretch, its first and last time in ms
    notes: list[str] = field(default_factory=list)  # sentences on which columns were read and which were ignored


def read_recording(source: Any, options: ReadOptions = NO_OPTIONS) -> Recording:
    """Read a path of any format, or a data frame. Stated units are converted."""
    return read_session(source, options).recording


def read_session(source: Any, options: ReadOptions = NO_OPTIONS, advance: Advance | None = None) -> Session:
    """`read_recording`, with the stretches of the `stimulus_column` if the source has one. An empty cell gives "".

    `advance` is called with each further share of the work that is done. The shares add up to 1.
    """
    name = "the data frame"
    if isinstance(source, str | os.PathLike):
        name, source = str(source), source if isinstance(source, Path) else Path(source)
    try:
        if isinstance(source, Path) and (device := _device(source)):
            labels, samples = _read_device(source, device, options, advance or (lambda share: None))
        else:
            sheet = open_sheet(source, name, (*(column for _, column in options.sensors), *options.columns))
            labels, samples = sheet.labels, read_samples(sheet, options, advance)
    except OSError as error:
        raise FileFault(name, None, f"cannot be read: {error.strerror or error}.") from None
    signals = samples.signals
    for sensor, unit in options.units:
        if sensor in signals and not (options.own_units_first and signals[sensor][0].unit.strip()):
            signals[sensor] = [replace(signal, unit=unit) for signal in signals[sensor]]
    column = labels[samples.places["gsr"]].name if "gsr" in signals else ""
    if "resistance" in column.lower() and not signals["gsr"][0].unit.strip():
        cause = f"{quote(column, 60)} names no unit. Give it as in --unit gsr=kohm (ohm, kohm or megohm)."
        raise FileFault(name, None, cause)
    notes = _notes(labels, samples)
    for sensor in signals:  # one at a time, so that only one is in memory twice
        signals[sensor] = in_standard_units(Recording({sensor: signals[sensor]}), name, options.alone).signals[sensor]
    return Session(Recording(signals), samples.stimuli, notes)


def columns_in(source: Any, options: ReadOptions = NO_OPTIONS) -> tuple[str, ...]:
    """The sensors and further columns that `read_session` would give, from the header alone. A bad one has none."""
    found: dict[str, int] = {}

    def pick(labels: Sequence[Label]) -> dict[str, int]:
        found.update(choose(tuple(labels), options))
        raise EpicError("That is all that was asked.")

    source = Path(source) if isinstance(source, str | os.PathLike) else source
    with suppress(EpicError, OSError):
        if isinstance(source, Path) and (device := _device(source)):
            files_of(source)
            device(source, pick, lambda share: None)
        else:
            pick(open_sheet(source, "", (*(column for _, column in options.sensors), *options.columns)).labels)
    return tuple(found)


def files_of(path: Path) -> list[Path]:
    """Every file whose bytes decide what `read_recording(path)` gives. Files past the limit are refused here."""
    files = physionet.files_of(path) if _is_wfdb(path) else empatica.files_of(path)
    require_size(path, sum(file.stat().st_size for file in files))
    return files


def is_recording(path: Path) -> bool:
    """Whether a file or folder is a recording of its own, and not a part of one or a note beside it."""
    if path.name.startswith((".", "~$")):
        return False
    if path.is_dir():
        return any(map(empatica.is_stream, path.iterdir()))
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in (*_DEVICES, *_TABLES) or opensignals.is_opensignals(path))


def _is_wfdb(path: Path) -> bool:
    """Its users name a record by its header, by its samples or without a suffix."""
    beside = path.suffix in ("", ".dat", ".mat") and not path.is_dir()
    return path.suffix == ".hea" or (beside and path.with_suffix(".hea").is_file())


def _device(path: Path) -> _Device | None:
    if path.suffix == ".csv" and not path.name.lower().startswith(empatica.SENSOR_FILES):
        return None
    if _is_wfdb(path):
        return physionet.read
    if path.is_dir() or empatica.is_stream(path):
        return empatica.read
    if not path.is_file():
        return None
    return _DEVICES.get(path.suffix.lower()) or (opensignals.read if opensignals.is_opensignals(path) else None)


def _read_device(
    path: Path, device: _Device, options: ReadOptions, advance: Advance
) -> tuple[Sequence[Label], Samples]:
    labels: list[Label] = []
    places: dict[str, int] = {}

    def pick(found: Sequence[Label]) -> dict[str, int]:
        labels.extend(found)
        try:
            places.update(choose(tuple(found), options))
        except EpicError as error:
            raise FileFault(str(path), None, str(error).replace(" column", " channel", 1)) from None
        return places

    files_of(path)
    signals = device(path, pick, advance)
    for name, stretches in signals.items():
        if not 0.01 <= (rate_hz := stretches[0].rate_hz) <= 10 * FASTEST_HZ or not np.isfinite(stretches[0].start_ms):
            raise FileFault(str(path), None, f"{name} cannot have the rate of {rate_hz:g} Hz, or the start, it states.")
        if not len(stretches[0].values):
            signals[name] = [replace(stretches[0], values=np.full(1, np.nan, np.float32))]
    recording = Recording(signals)
    recorded_ms = max(sum(each.end_ms - each.start_ms for each in stretches) for stretches in signals.values())
    if recording.end_ms - recording.start_ms - recorded_ms > LONGEST_PAUSES_MS:
        raise FileFault(str(path), None, "its sensors or its parts start more than a week apart.")
    return labels, Samples(signals, places)


def _notes(labels: Sequence[Label], samples: Samples) -> list[str]:
    told = []
    for name, place in samples.places.items():
        facts = [samples.clock] if name == TIME else []
        if stretches := samples.signals.get(name):
            facts = [f"{stretches[0].rate_hz:.6g} Hz", quote(stretches[0].unit)[1:-1]]
        column = "" if labels[place].name == name else f" from {quote(labels[place].name, 60)}"
        told.append(name + column + (f" ({', '.join(filter(None, facts))})" if facts else ""))
    ignored = listed([label for place, label in enumerate(labels) if place not in samples.places.values()])
    return [f"Read {', '.join(told)}.", *([f"Ignored {ignored}."] if ignored else []), *samples.notes]


def as_inputs(
    recording: Recording | Series,
    inputs: Inputs,
    extractors: Sequence[Extractor] = (),
    advance: Advance | None = None,
    made: dict[tuple, np.ndarray] | None = None,
) -> Series:
    """What a model reads: the recording's slow tracks, or its sensors at 1 kHz. `made` is for `make_tracks`."""
    recording = Recording.of(recording) if isinstance(recording, Series) else recording
    if inputs == "tracks":
        from epic_kit.signals.tracks import make_tracks

        return make_tracks(recording, extractors, advance, made)
    start_ms = recording.start_ms
    steps = round((recording.end_ms - start_ms) * RAW_HZ / 1000) + 1
    values = np.full((len(recording.signals), steps), np.nan, np.float32)
    for row, stretches in zip(values, recording.signals.values(), strict=True):
        for signal in stretches:
            part = signal.covers(start_ms, RAW_HZ, steps)
            _fill_at_raw_rate(row[part], signal, start_ms + part.start * 1000 / RAW_HZ)
        if advance:
            advance(1 / len(values))
    return Series(start_ms, RAW_HZ, tuple(recording.signals), values.T)


def _fill_at_raw_rate(out: np.ndarray, signal: Signal, start_ms: float) -> None:
    values = signal.values
    if signal.rate_hz == RAW_HZ and len(values) == len(out) and abs(signal.start_ms - start_ms) < 0.01:
        out[:] = values
        return
    if reach := int(signal.rate_hz / RAW_HZ / 2):  # average first, or what lies above 500 Hz would alias
        values = np.lib.stride_tricks.sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1).mean(axis=-1)
    for first in range(0, len(out), BLOCK_ROWS):
        steps = np.arange(first, min(first + BLOCK_ROWS, len(out)))
        places = (start_ms - signal.start_ms + steps * (1000 / RAW_HZ)) * (signal.rate_hz / 1000)
        near = np.arange(*np.clip([int(places[0]), int(places[-1]) + 2], [0, 1], [len(values) - 1, len(values)]))
        out[steps] = np.interp(places, near, values[near])
