"""Small CSV files of the EPiC layout, such as annotations: their numbers, or the line and the cause of a fault."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, pairwise

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.io.header import FileFault, Header
from epic_kit.io.names import listed, named, time_place
from epic_kit.io.options import TIME, TIME_UNITS_MS, time_unit_of
from epic_kit.io.rows import count, ends_inside_a_number, regular_cells
from epic_kit.io.sheets import CsvSheet

BATCH_BYTES = 4_000_000


@dataclass(frozen=True)
class Table:
    """A file's rows, without the blank ones. Times are finite; an empty cell is NaN."""

    source: str
    header: Header
    plain: bool  # whether a CSV reader finds the wanted columns under their names with its default settings
    names: tuple[str, ...]
    time_ms: np.ndarray  # [rows] float64
    columns: list[np.ndarray]  # float64, one for each of `names`
    content: bytes = field(repr=False)

    @cached_property
    def values(self) -> np.ndarray:
        """[rows, len(names)]"""
        return np.array(self.columns).T

    def fault(self, row: int, cause: str) -> FileFault:
        sheet, _ = _read(self.content, self.source, self.names)
        return sheet.fault(row, cause)

    def cell_faults(self, wrong: np.ndarray, cause: str) -> list[FileFault]:
        """One fault for the first of the cells that the mask `wrong` marks, if it marks any."""
        if not wrong.any():
            return []
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        value = self.values[row, column]
        shown = "empty" if np.isnan(value) else f"{value:.10g}"
        others = f" ({count} cells in all)" if (count := wrong.sum()) > 1 else ""
        return [self.fault(int(row), f"{self.names[column]} is {shown}, {cause}{others}.")]


def read_table(content: bytes, source: str, wanted: Sequence[str] = ()) -> Table:
    """Parse `time` and the `wanted` columns, and no others."""
    sheet, (time_ms, *columns) = _read(content, source, wanted)
    if not len(time_ms):
        raise FileFault(source, sheet.header.line, "the file is empty below its header.")
    if not (finite := np.isfinite(time_ms)).all():
        raise sheet.fault(int(finite.argmin()), "the row has no time.")
    return Table(source, sheet.header, _is_plain(sheet, wanted), tuple(wanted), time_ms, columns, content)


def read_tables(files: Iterable[tuple[bytes, str]], wanted: Sequence[str] = ()) -> Iterator[Table | FileFault]:
    """`read_table` for each content and source, with a file's fault in its place.

    Starting the parser costs more than a small file does, so files with the same header go through it together.
    """
    for batch in _batches(files):
        for (content, source), table in zip(batch, _read_together(batch, wanted), strict=True):
            try:
                yield table or read_table(content, source, wanted)
            except FileFault as fault:
                yield fault


def _places(sheet: CsvSheet, wanted: Sequence[str]) -> list[int]:
    with sheet.naming():
        places = {TIME: time_place(sheet.labels)} | {name: named(sheet.labels, name) for name in wanted}
        if missing := [name for name, place in places.items() if place is None]:
            raise EpicError(f"no {' or '.join(missing)} column; it has {listed(sheet.labels)}.")
    return [place for place in places.values() if place is not None]


def _read(content: bytes, source: str, wanted: Sequence[str]) -> tuple[CsvSheet, list[np.ndarray]]:
    sheet = CsvSheet.of(content, source, wanted)
    time, *places = _places(sheet, wanted)
    cells = sheet.read(dict.fromkeys(places, np.float64), [time])
    if time not in cells.dated:
        cells.numbers[time] *= TIME_UNITS_MS[time_unit_of(sheet.labels[time].unit) or "ms"]
    return sheet, [cells.numbers[place] for place in (time, *places)]


def _is_plain(sheet: CsvSheet, wanted: Sequence[str]) -> bool:
    header = sheet.header
    form = (header.last_line, header.separator, sheet.encoding)
    return form == (1, ",", "utf_8") and set(wanted) <= set(header.cells) and not next(sheet.lines()).startswith("#")


def _batches(files: Iterable[tuple[bytes, str]]) -> Iterator[list[tuple[bytes, str]]]:
    for _, alike in groupby(files, key=lambda file: file[0].partition(b"\n")[0]):
        batch, size = [], 0
        for file in alike:
            batch.append(file)
            if (size := size + len(file[0])) > BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _read_together(batch: list[tuple[bytes, str]], wanted: Sequence[str]) -> Sequence[Table | None]:
    """Each file's table, if all are plain and every line below their common header is a regular row with a time."""
    with suppress(FileFault):
        sheet = CsvSheet.of(*batch[0], wanted)
        places, header = _places(sheet, wanted), sheet.header
        bodies = [content.partition(b"\n")[2].rstrip(b"\r\n") + b"\n" for content, _ in batch]
        bounds, joined = [0, *accumulate(count(body, "\n") for body in bodies)], b"".join(bodies)
        types: dict[int, type] = dict.fromkeys(places, np.float64)
        alike = _is_plain(sheet, wanted) and not sheet.labels[places[0]].unit and joined.isascii()
        alike = alike and (b"\r" not in joined or count(joined, "\r") == joined.count(b"\r\n"))
        if alike and (cells := regular_cells(joined, header, types)) and len(cells[0]) == bounds[-1]:
            time_ms, *columns = (cells[place].to_numpy() for place in places)
            if np.isfinite(time_ms).all():
                return [
                    None
                    if ends_inside_a_number(content, ",")
                    else Table(source, header, True, tuple(wanted), time_ms[a:b], [c[a:b] for c in columns], content)
                    for (content, source), (a, b) in zip(batch, pairwise(bounds), strict=True)
                ]
    return [None] * len(batch)
