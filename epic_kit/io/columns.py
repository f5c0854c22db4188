"""Named columns of a table of any format, such as a study's ratings."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.io.header import FileFault
from epic_kit.io.names import named, time_place
from epic_kit.io.options import TIME, TIME_UNITS_MS, ReadOptions, time_unit_of
from epic_kit.io.sheets import Sheet, open_sheet
from epic_kit.io.times import epoch_unit


@dataclass(frozen=True)
class Columns:
    """Those of the wanted columns that a table has, under the names that they were asked for by, without blank rows."""

    source: str
    header: tuple[str, ...]  # every column's name, as written
    rows: int
    numbers: dict[str, np.ndarray]  # float64; an empty cell is NaN
    texts: dict[str, np.ndarray]  # str, stripped; an empty cell is ""
    times_ms: dict[str, np.ndarray]  # float64, from numbers or dates; an empty cell is NaN
    fault: Callable[[int, str], FileFault] = field(repr=False)  # from a row and a cause, one that names the line


def read_columns(
    source: Any,
    *,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    time_unit: str | None = None,
    decimal: str | None = None,
    name: str = "the data frame",
) -> Columns:
    """Read a CSV or Parquet file, or a data frame, which messages call `name`. A column that is absent is left out.

    Names match whatever their case, punctuation and unit, and "time" among `times` matches any usual name of a time.
    `time_unit` is that of the `times` which state none.
    """
    if isinstance(source, str | os.PathLike):
        name, source = str(source), Path(source)
    options = ReadOptions.of(time_unit=time_unit, decimal=decimal)
    sheet = open_sheet(source, name, (*numbers, *texts, *times))
    with sheet.naming():
        of_numbers, of_texts, of_times = (_places(sheet, names) for names in (numbers, texts, times))
    cells = sheet.read(
        dict.fromkeys(of_numbers.values(), np.float64),
        set(of_times.values()),
        set(of_texts.values()),
        decimal=options.decimal,
        rising=False,
    )
    found = {key: cells.numbers[place] for key, place in of_times.items()}
    units = {
        key: "ms" if place in cells.dated else time_unit_of(sheet.labels[place].unit) or options.time_unit
        for key, place in of_times.items()
    }
    bare = {key: found[key] for key, unit in units.items() if not unit and np.isfinite(found[key]).any()}
    evident = _evident_unit(sheet, bare) if bare else "ms"
    return Columns(
        name,
        tuple(label.name for label in sheet.labels),
        len(cells),
        {key: cells.numbers[place] for key, place in of_numbers.items()},
        {key: np.array(cells.texts[place].to_list(), str) for key, place in of_texts.items()},
        {key: values * TIME_UNITS_MS[units[key] or evident] for key, values in found.items()},
        sheet.fault,
    )


def _places(sheet: Sheet, names: Sequence[str]) -> dict[str, int]:
    places = {name: time_place(sheet.labels) if name == TIME else named(sheet.labels, name) for name in names}
    return {name: place for name, place in places.items() if place is not None}


def _evident_unit(sheet: Sheet, columns: dict[str, np.ndarray]) -> str:
    """The unit of times that state none, where ratings or trials would be absurdly short or long in the other."""
    key, times = next(iter(columns.items()))
    times = times[np.isfinite(times)]
    if unit := epoch_unit(times.min()):
        return unit
    steps = np.diff(times)
    if len(steps) > 20 and (steps > 0).mean() > 0.5 and len(columns) != 2:  # continuous ratings
        step = np.median(steps[steps > 0])
        if step < 0.9 or (5 <= step <= 10_000 and np.ptp(times) >= 5000):
            return "s" if step < 0.9 else "ms"
    elif len(columns) > 1:  # each trial's start, and its end or its duration
        starts, ends = list(columns.values())[-2:]
        lengths = np.where(np.any(ends < starts), ends, ends - starts)
        length = np.median(lengths[np.isfinite(lengths)]) if np.isfinite(lengths).any() else np.nan
        if 10 <= length < 1000 or 10_000 <= length < 4e6:
            return "s" if length < 1000 else "ms"
    cause = f"{key} could be in seconds or in milliseconds. Set time_unit, or name the column as in '{key} (s)'."
    raise FileFault(sheet.source, sheet.header_line, cause)
