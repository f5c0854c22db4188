"""The numbers in a CSV file, or the line and the cause of its first fault.

Polars reads a regular file. What it cannot vouch for is read row by row, which knows each line's number.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise

import numpy as np
import polars as pl

from epic_kit.io.header import TIME, FileFault, Header, quote, read_header
from epic_kit.io.rows import ends_inside_a_number, filled_rows, parse_rows

BATCH_BYTES = 4_000_000

Columns = list[np.ndarray]  # float64: time, then the wanted columns


@dataclass(frozen=True)
class Table:
    """A file's rows, without the blank ones. Times are finite; an empty cell is NaN."""

    source: str
    header: Header
    time_ms: np.ndarray  # [rows] float64
    columns: Columns  # one for each of `names`
    content: bytes = field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.header.places)[1:]

    @cached_property
    def values(self) -> np.ndarray:
        """[rows, len(names)]"""
        return np.array(self.columns).T

    def fault(self, row: int, cause: str) -> FileFault:
        line, _ = next(islice(filled_rows(self.content, self.source, self.header), int(row), None))
        return FileFault(self.source, line, cause)

    def cell_faults(self, wrong: np.ndarray, cause: str) -> list[FileFault]:
        """One fault for the first of the cells that the mask `wrong` marks, if it marks any."""
        if not wrong.any():
            return []
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        value = self.values[row, column]
        shown = "empty" if np.isnan(value) else f"{value:.10g}"
        others = f" ({count} cells in all)" if (count := wrong.sum()) > 1 else ""
        return [self.fault(int(row), f"{self.names[column]} is {shown}, {cause}{others}.")]


def read_table(
    content: bytes, source: str, wanted: Sequence[str] = (), *, required: bool = True, parsed: Columns | None = None
) -> Table:
    """Parse `time` and the `wanted` columns, and no others. Unless `required`, one of them is enough."""
    header = read_header(content, source, wanted)
    missing = [name for name in wanted if name not in header.places]
    if missing and (required or len(missing) == len(wanted)):
        cause = f"no {' or '.join(missing)} column; the header reads {quote(header.separator.join(header.cells), 90)}."
        raise FileFault(source, header.line, cause)
    time_ms, *columns = parsed or _parse_regular(content, header) or parse_rows(content, source, header)
    if not len(time_ms):
        raise FileFault(source, header.line, "the file is empty below its header.")
    table = Table(source, header, time_ms, columns, content)
    if not (finite := np.isfinite(time_ms)).all():
        raise table.fault(int(finite.argmin()), "the row has no time.")
    if ends_inside_a_number(content, header.separator):
        raise table.fault(len(time_ms) - 1, "the last row is truncated: the file ends inside its last number.")
    return table


def read_tables(files: Iterable[tuple[bytes, str]], wanted: Sequence[str] = ()) -> Iterator[Table | FileFault]:
    """`read_table` for each content and source, with a file's fault in its place.

    Starting the parser costs more than a small file does, so files with the same header go through it together.
    """
    for batch in _batches(files):
        for (content, source), parsed in zip(batch, _parse_together([c for c, _ in batch], wanted), strict=True):
            try:
                yield read_table(content, source, wanted, parsed=parsed)
            except FileFault as fault:
                yield fault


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


def _parse_together(contents: list[bytes], wanted: Sequence[str]) -> Sequence[Columns | None]:
    """Each file's columns, if every line below their common header is a regular row."""
    head = contents[0].partition(b"\n")[0] + b"\n"
    bodies = [content[len(head) :].rstrip(b"\r\n") + b"\n" for content in contents]
    bounds = [0, *accumulate(_count(body, "\n") for body in bodies)]
    with suppress(FileFault):
        columns = _parse_regular(b"".join([head, *bodies]), read_header(head, "", wanted))
        if columns and len(columns[0]) == bounds[-1]:
            return [[column[first:end] for column in columns] for first, end in pairwise(bounds)]
    return [None] * len(contents)


def _parse_regular(content: bytes, header: Header) -> Columns | None:
    """The columns of a file whose rows are all as wide as its header and hold plain numbers; otherwise None."""
    width, places = len(header.cells), header.places.values()
    try:
        frame = pl.read_csv(
            content,
            has_header=False,
            skip_lines=header.line,
            separator=header.separator,
            decimal_comma=header.separator != "," and b"." not in content and b"," in content,
            schema={str(place): pl.Float64 if place in places else pl.String for place in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    rows = len(frame)
    if frame[str(header.places[TIME])].has_nulls():
        frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    # Polars pads a short row, so count the separators. Blank rows may have theirs or not.
    if frame.is_empty() or _count(content, header.separator) not in [(width - 1) * (n + 1) for n in (rows, len(frame))]:
        return None
    return [frame.drop_in_place(str(place)).to_numpy() for place in places]


def _count(content: bytes, character: str) -> int:
    """As `bytes.count`, but several times faster, and without holding the GIL."""
    codes = np.frombuffer(content, np.uint8)
    blocks = (codes[first : first + BATCH_BYTES] for first in range(0, len(codes), BATCH_BYTES))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)
