"""Empatica E4: a folder or a zip with one CSV file for each sensor, which holds its start, its rate and its values."""

import re
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.io.devices import Pick, Signals, library
from epic_kit.io.header import FileFault, Header
from epic_kit.io.names import Label, quote
from epic_kit.io.sheets import Advance, CsvSheet, require_size

UNITS = {"BVP": "", "EDA": "µS", "TEMP": "°C", "ACC": "", "HR": "bpm"}
SENSOR_FILES = ("bvp.csv", "eda.csv", "temp.csv")

_START = rb"[0-9]{9,10}([.,][0-9]*)?|1[.,][0-9]+[Ee]\+?0?9|[0-9]{4}-[0-9-]{5}[ T][0-9:.]+"
_START_AND_RATE = re.compile(rb'(\xef\xbb\xbf)?"?(%b)[",;]*\s+"?[0-9]{1,3}\b' % _START)


def is_stream(path: Path) -> bool:
    """Whether a file is one sensor's, by its name and its first two lines."""
    if path.name.lower() not in SENSOR_FILES or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_START_AND_RATE.match(file.read(80)))


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if _is_channel(file.name)]
    if not any(map(is_stream, files)):
        cause = "it is a folder, but not one from an Empatica E4, with EDA.csv, BVP.csv or TEMP.csv. Name a file in it."
        raise FileFault(str(path), None, cause)
    return files


def read(path: Path, pick: Pick, advance: Advance) -> Signals:
    with library(path, "an Empatica E4 export"), ExitStack() as stack:
        if path.suffix.lower() == ".zip" and path.is_file():
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [archive.getinfo(name) for name in _session(path, archive.namelist())]
            require_size(path, sum(member.file_size for member in members))
            files = [(partial(archive.open, each), each.file_size, f"{path}/{each.filename}") for each in members]
        else:
            files = [(partial(file.open, "rb"), file.stat().st_size, str(file)) for file in files_of(path)]
        stems = [Path(source).stem.upper() for _, _, source in files]
        places = pick([Label(stem, stem, UNITS[stem]) for stem in stems])
        signals = {}
        for name, place in places.items():
            sheet = CsvSheet(*files[place], header=Header(1, 2, ";", (stems[place],)))
            values = sheet.read({0: np.float32}, drop_blank=False).numbers[0]
            signals[name] = [Signal(*_clock(sheet), values, UNITS[stems[place]])]
            advance(1 / len(places))
        return signals


def _is_channel(name: str) -> bool:
    return name.lower().endswith(".csv") and name[:-4].upper() in UNITS


def _session(path: Path, names: Iterable[str]) -> list[str]:
    found = sorted(name for name in names if _is_channel(PurePosixPath(name).name))
    folders = sorted({str(PurePosixPath(name).parent) for name in found})
    if not folders:
        cause = "it is a zip, but not one from an Empatica E4, with EDA.csv, BVP.csv or TEMP.csv. Unpack it first."
        raise FileFault(str(path), None, cause)
    if len(folders) > 1:
        cause = f"it holds several sessions, such as {quote(folders[0])} and {quote(folders[1])}. Unpack it, name one."
        raise FileFault(str(path), None, cause)
    return found


def _clock(sheet: CsvSheet) -> tuple[float, float]:
    """The start in ms since 1970, which some exports write as a date, and the rate."""
    try:
        start, rate = (line.strip('\ufeff\n "').replace(",", ".") for line in islice(sheet.lines(), 2))
        return float(np.datetime64(start, "ms").astype(float)) if ":" in start else 1000 * float(start), float(rate)
    except ValueError:
        raise FileFault(sheet.source, 1, "an E4 file must begin with its start time and its sampling rate.") from None
