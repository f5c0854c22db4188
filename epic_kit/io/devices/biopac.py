"""BIOPAC's AcqKnowledge files."""

import logging
from pathlib import Path

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.io.devices import Pick, Signals, channel, library
from epic_kit.io.header import FileFault
from epic_kit.io.sheets import Advance


def read(path: Path, pick: Pick, advance: Advance) -> Signals:
    with library(path, "a BIOPAC file"):
        from bioread.reader import Reader

        logging.getLogger("bioread").setLevel(logging.CRITICAL)  # it logs the errors that are raised here
        headers = Reader.read_headers(str(path))
        if headers.datafile is None or headers.data_start_offset + headers.data_length > path.stat().st_size:
            raise FileFault(str(path), None, "it is truncated, or not a BIOPAC file.")
        places = pick([channel(each.name, each.units) for each in headers.datafile.channels])
        channels = Reader.read(str(path), sorted(set(places.values()))).datafile.channels
        signals = {}
        for name, place in places.items():
            each = channels[place]
            values = each.raw_data.astype(np.float32)  # `data` would keep a float64 copy of every channel
            if each.dtype.kind != "f":
                values *= each.raw_scale_factor
                values += each.raw_offset
            signals[name] = [Signal(0.0, each.samples_per_second, values, each.units)]
            advance(1 / len(places))
        return signals
