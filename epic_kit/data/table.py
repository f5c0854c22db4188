"""The numbers in a CSV file, or the line and the cause of its first fault.

NumPy or Polars reads a regular file. What they cannot vouch for is read row by row, which knows each line's number.
"""

import csv
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from epic_kit.data.header import FileFault, Header, lines_of, quote, read_header

EMPTY = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
SMALL_BYTES = 64_000  # below this NumPy is the quicker, and spares the import of Polars
SAMPLE_BYTES = 8192

_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A file's rows, without the blank ones. Times are finite; an empty cell is NaN."""

    source: str
    header: Header
    time_ms: np.ndarray  # [rows] float64
    values: np.ndarray  # [rows, len(names)] float64
    content: bytes = field(repr=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.header.places)[1:]

    def fault(self, row: int, cause: str) -> FileFault:
        line, _ = next(islice(_rows(self.content, self.source, self.header), int(row), None))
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


def read_table(content: bytes, source: str, wanted: Sequence[str] = (), *, required: bool = True) -> Table:
    """Parse `time` and the `wanted` columns, and no others. Unless `required`, one of them is enough."""
    header = read_header(content, source, wanted)
    missing = [name for name in wanted if name not in header.places]
    if missing and (required or len(missing) == len(wanted)):
        cause = f"no {' or '.join(missing)} column; the header reads {quote(header.separator.join(header.cells), 90)}."
        raise FileFault(source, header.line, cause)
    columns = _parse_regular(content, header)
    if columns is None:
        columns = _parse_rows(content, source, header)
    if not len(columns):
        raise FileFault(source, header.line, "the file is empty below its header.")
    table = Table(source, header, columns[:, 0], columns[:, 1:], content)
    if not (finite := np.isfinite(table.time_ms)).all():
        raise table.fault(int(finite.argmin()), "the row has no time.")
    if _ends_inside_a_number(content, header.separator):
        raise table.fault(len(columns) - 1, "the last row is truncated: the file ends inside its last number.")
    return table


def _parse_regular(content: bytes, header: Header) -> np.ndarray | None:
    """The columns of a file whose rows are all as wide as its header and hold plain numbers; otherwise None."""
    separators = np.count_nonzero(np.frombuffer(content, np.uint8) == ord(header.separator))
    per_row = len(header.cells) - 1
    if separators <= per_row * header.line:
        return None
    columns = _parse_small(content, header) if len(content) < SMALL_BYTES else None
    if columns is None and (columns := _parse_large(content, header)) is None:
        return None
    rows = len(columns)
    if np.isnan(columns[:, 0]).any():
        columns = columns[~np.isnan(columns).all(axis=1)]
    # Both parsers let some short and long rows pass, so count the separators. Blank rows may have theirs or not.
    return columns if separators in (per_row * (rows + 1), per_row * (len(columns) + 1)) else None


def _parse_small(content: bytes, header: Header) -> np.ndarray | None:
    places = tuple(header.places.values())
    try:
        return np.loadtxt(
            lines_of(content), delimiter=header.separator, comments=None, skiprows=header.line, usecols=places, ndmin=2
        )
    except ValueError:
        return None


def _parse_large(content: bytes, header: Header) -> np.ndarray | None:
    import polars as pl

    width, places = len(header.cells), sorted(header.places.values())
    try:
        frame = pl.read_csv(
            content,
            has_header=False,
            skip_lines=header.line,
            separator=header.separator,
            decimal_comma=header.separator != "," and b"." not in content and b"," in content,
            schema={str(place): pl.Float64 if place in places else pl.String for place in range(width)},
            columns=places if len(places) < width else None,
        )
    except pl.exceptions.PolarsError:
        return None
    return np.array([frame[str(place)].to_numpy() for place in header.places.values()]).T


def _parse_rows(content: bytes, source: str, header: Header) -> np.ndarray:
    width = len(header.cells)
    named = max(place for place, cell in enumerate(header.cells) if cell.strip()) + 1
    numbers = array("d")
    marks: dict[str, str] = {}  # each column's decimal mark
    rows = _rows(content, source, header)
    for line, cells in rows:
        if len(cells) < named:
            what = "the row is short" if next(rows, None) else "the last row is truncated"
            raise FileFault(source, line, f"{what}: it has {len(cells)} of the header's {named} cells.")
        if any(map(str.strip, cells[width:])):
            hint = " Decimal commas need semicolons or tabs between the cells." if header.separator == "," else ""
            raise FileFault(source, line, f"the row has {len(cells)} cells and the header {width}.{hint}")
        for name, place in header.places.items():
            text = cells[place].strip().replace("\N{MINUS SIGN}", "-")
            if not _NUMBER.fullmatch(text):
                if text.lower() not in EMPTY:
                    raise FileFault(source, line, f"{name} holds the text {quote(text)}, not a number.")
                text = "nan"
            mark = "," if "," in text else "." if "." in text else None
            if mark and marks.setdefault(name, mark) != mark:
                cause = f"{name} mixes points and commas, so {quote(text)} is ambiguous. Use one decimal mark."
                raise FileFault(source, line, cause)
            numbers.append(float(text.replace(",", ".")))
    return np.array(numbers).reshape(-1, len(header.places))


def _rows(content: bytes, source: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row below the header that is not blank."""
    reader = csv.reader(lines_of(content), delimiter=header.separator, skipinitialspace=True)
    places = list(header.places.values())
    try:
        for cells in reader:
            # A blank row of a data frame still has its index, so a whole row is judged by the columns in use.
            judged = [cells[place] for place in places] if len(cells) == len(header.cells) else cells
            if reader.line_num > header.line and any(map(str.strip, judged)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise FileFault(source, reader.line_num, f"not CSV: {error}.") from None


def _ends_inside_a_number(content: bytes, separator: str) -> bool:
    """Whether the file stops, with no line end, short of the fixed decimals that the rows before it have."""
    if content.endswith((b"\n", b"\r")):
        return False
    cells = [line.rpartition(separator.encode())[2] for line in content[-SAMPLE_BYTES:].splitlines()[1:]]
    decimals = [cell.replace(b",", b".").partition(b".")[2] for cell in cells]
    before = decimals[:-1]
    padded = len(set(map(len, before))) == 1 and any(len(digits) > 1 and digits.endswith(b"0") for digits in before)
    return padded and separator.encode() in content.rpartition(b"\n")[2] and len(decimals[-1]) < len(before[0])
