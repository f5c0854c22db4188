"""EDF and BDF, with their EDF+ and BDF+ forms."""

import re
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.io.devices import Pick, Signals, channel, library
from epic_kit.io.header import FileFault
from epic_kit.io.sheets import BLOCK_BYTES, Advance

_FIXED_BYTES = 256  # of the header, and as many again for each channel
_RECORDS = slice(236, 244)


def read(path: Path, pick: Pick, advance: Advance) -> Signals:
    """edfio unpacks a whole BDF file to several times its size, so it is handed some records at a time."""
    with library(path, "EDF or BDF"), path.open("rb") as file, warnings.catch_warnings():
        import edfio

        warnings.simplefilter("error", UserWarning)  # as for a channel without calibration
        header = bytearray(file.read(_FIXED_BYTES))
        header += file.read(_FIXED_BYTES * (channels := int(header[252:256])))
        wide = header[0] == 255  # BDF has three bytes a sample
        sizes = [(2 + wide) * int(header[_FIXED_BYTES + 216 * channels + 8 * n :][:8]) for n in range(channels)]
        records, rest = divmod(path.stat().st_size - len(header), size := sum(sizes))
        if not records or (int(header[_RECORDS]) != -1 and (rest or int(header[_RECORDS]) != records)):
            cause = f"its header promises {int(header[_RECORDS])} data records, and it holds {records + rest / size:g}"
            raise FileFault(str(path), None, f"the file is truncated or damaged: {cause}.")

        values: dict[str, np.ndarray] = {}
        onsets_s: list[float] = []
        for first in range(0, records, at_once := max(BLOCK_BYTES // size, 1)):
            block = file.read(size * (count := min(at_once, records - first)))
            header[_RECORDS] = f"{count:<8}".encode()
            part = (edfio.read_bdf if wide else edfio.read_edf)(bytes(header) + block, header_encoding="latin-1")
            if not first:
                places = pick([channel(signal.label, _unit(signal.physical_dimension)) for signal in part.signals])
                lengths = {name: part.signals[place].samples_per_data_record for name, place in places.items()}
                values = {name: np.empty((records, length), np.float32) for name, length in lengths.items()}
            for name, place in places.items():
                values[name][first : first + count] = part.signals[place].data.reshape(count, -1)
            if part.reserved.startswith(("EDF+D", "BDF+D")):
                onsets_s += _onsets_s(header, sizes, block)
            advance(count / records)

        starts_s = np.array(onsets_s or [0.0])
        lateness_s = np.diff(starts_s) - part.data_record_duration
        if lateness_s.min(initial=0) < -1e-3:
            raise FileFault(str(path), None, "its data records overlap in time.")
        bounds = list(pairwise([0, *np.flatnonzero(lateness_s > 1e-3) + 1, records]))
        return {
            name: [
                Signal(
                    1000 * float(starts_s[first] - starts_s[0]),
                    part.signals[place].sampling_frequency,
                    values[name][first:stop].ravel(),
                    _unit(part.signals[place].physical_dimension),
                )
                for first, stop in bounds
            ]
            for name, place in places.items()
        }


def _unit(text: str) -> str:
    """The standard allows only ASCII, but µ and ° are written in both Latin-1 and UTF-8."""
    return text.replace("Â", "").replace("Î¼", "µ")


def _onsets_s(header: bytearray, sizes: list[int], block: bytes) -> list[float]:
    """When each record of a file with pauses starts, which edfio does not tell. It opens the record's annotations."""
    place = next(n for n in range(len(sizes)) if header[_FIXED_BYTES + 16 * n :][3:15] == b" Annotations")
    starts = range(sum(sizes[:place]), len(block), sum(sizes))
    return [float(re.split(b"[\x14\x15]", block[start : start + sizes[place]])[0]) for start in starts]
