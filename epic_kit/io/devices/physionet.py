"""PhysioNet's WFDB records: a header, and the files of samples that it names."""

from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.io.devices import Pick, Signals, channel, library
from epic_kit.io.sheets import BLOCK_ROWS, Advance, require_size

KIND = "a WFDB record"


def files_of(path: Path) -> list[Path]:
    with library(path, KIND):
        headers = _headers(path)
        names = [signal.file_name for header in headers.values() for signal in getattr(header, "signals", ())]
        return [*headers, *(path.with_name(name) for name in dict.fromkeys(names) if name != "~")]


def read(path: Path, pick: Pick, advance: Advance) -> Signals:
    with library(path, KIND):
        import wfdb

        header, *segments = _headers(path).values()
        described = (segments[0] if segments else header).signals  # the first segment lists all of a record's signals
        places = pick([channel(signal.name or "", signal.units or "") for signal in described])
        wanted, frames = sorted(set(places.values())), header.n_frames
        require_size(path, 4 * (frames or 0) * sum(described[place].samples_per_frame for place in wanted))
        spans = [(first, min(first + BLOCK_ROWS, frames)) for first in range(0, frames or 0, BLOCK_ROWS)] or [(0, None)]
        stored, units = {place: bytearray() for place in wanted}, dict.fromkeys(wanted, "")
        for first, stop in spans:
            part = wfdb.read_record(
                path.absolute().with_suffix(".hea"), layout="expanded", start=first, stop=stop, channels=wanted
            )
            for place, values, signal in zip(wanted, part.signals.values, part.metadata.signals, strict=True):
                stored[place] += values.astype(np.float32).data
                units[place] = units[place] or signal.units or ""
            advance(1 / len(spans))
        rates_hz = {place: float(header.fs * described[place].samples_per_frame) for place in wanted}
        return {
            name: [Signal(0.0, rates_hz[place], np.frombuffer(stored[place], np.float32), units[place])]
            for name, place in places.items()
        }


def _headers(path: Path) -> dict[Path, Any]:
    """The record's header and then its segments'. wfdb gets absolute paths, which it cannot take for addresses."""
    import wfdb

    header = wfdb.read_header((path := path.with_suffix(".hea")).absolute())
    parts = [path.with_name(f"{part.name}.hea") for part in getattr(header, "segments", ()) if part.name != "~"]
    return {path: header} | {part: wfdb.read_header(part.absolute()) for part in parts}
