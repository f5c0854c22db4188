"""The cells of a CSV file's rows. Polars reads regular rows; others are read one by one, which knows their lines."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np
import polars as pl

from epic_kit.io.header import EMPTY, FileFault, Header

SAMPLE_BYTES = 8192
SMALL_BYTES = 30_000  # NumPy has read so few by the time that Polars has started
CACHED_BYTES = 1 << 18

_TYPES: dict[type, type[pl.DataType]] = {np.float32: pl.Float32, np.float64: pl.Float64, str: pl.String}


def regular_cells(
    block: bytes, header: Header, numbers: Mapping[int, type], decimal: str | None = None
) -> list[pl.Series] | None:
    """Every column of rows that are all as wide as the header and hold plain `numbers`; otherwise None."""
    width, separator = len(header.cells), header.separator
    decimal_comma = separator != "," and b"." not in block and b"," in block
    if decimal == ("point" if decimal_comma else "comma") or (b"#" in block and b"# " in block):
        return None
    if width == 1 and (b"\n\n" in block or b"\n\r" in block or block.startswith((b"\n", b"\r"))):
        return None
    if len(block) < SMALL_BYTES and len(numbers) == width and not block.isspace():
        with suppress(ValueError):
            rows = np.loadtxt(block.decode().split("\n"), delimiter=separator, comments=None, ndmin=2)
            if rows.shape[1] == width:
                return [pl.Series(column) for column in rows.T.copy()]
    try:
        frame = pl.read_csv(
            block,
            has_header=False,
            separator=separator,
            decimal_comma=decimal_comma,
            quote_char='"' if b'"' in block else None,
            encoding="utf8" if len(numbers) == width else "utf8-lossy",
            null_values={str(place): "NA" for place in numbers} if numbers and b"N" in block else None,
            schema={str(place): _TYPES[numbers.get(place, str)] for place in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    columns = frame.get_columns()
    padded = columns[-1].has_nulls() and count(block, separator) != (width - 1) * len(frame)  # as a short row is
    return None if padded else columns


def careful_cells(
    block: bytes, source: str, header: Header, lines_before: int, places: Collection[int], last: bool
) -> dict[int, pl.Series]:
    """The columns at `places` as text, or a fault for a row of the wrong width. `last` is true at the file's end."""
    width = len(header.cells)
    named = max((place for place, cell in enumerate(header.cells) if cell.strip()), default=0) + 1
    columns: dict[int, list[str]] = {place: [] for place in places}
    rows = filled_rows(block, source, header, lines_before)
    for line, cells in rows:
        if len(cells) < named:
            what = "the row is short" if next(rows, None) or not last else "the last row is truncated"
            raise FileFault(source, line, f"{what}: it has {len(cells)} of the header's {named} cells.")
        if len(cells) > width and any(map(str.strip, cells[width:])):
            hint = " Decimal commas need semicolons or tabs between the cells." if header.separator == "," else ""
            raise FileFault(source, line, f"the row has {len(cells)} cells and the header {width}.{hint}")
        for place, column in columns.items():
            column.append(cells[place] if place < len(cells) else "")
    return {place: pl.Series(column, dtype=pl.String) for place, column in columns.items()}


def filled_rows(block: bytes, source: str, header: Header, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row, but for blank lines and comments."""
    text = io.StringIO(block.decode(errors="replace"), newline=None)
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
    width, blank = len(header.cells), 0
    try:
        for cells in reader:
            if len(cells) == width and not cells[0].startswith("# "):
                if blank and width == 1:
                    cause = "a blank line in a lone column could be a missing sample or not. Delete it, or write NaN."
                    raise FileFault(source, blank, cause)
                yield lines_before + reader.line_num, cells
            elif not any(map(str.strip, cells)):
                blank = lines_before + reader.line_num
            elif not cells[0].startswith("#") or cells[0] in EMPTY:
                yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise FileFault(source, lines_before + reader.line_num, f"not CSV: {error}.") from None


def ends_inside_a_number(block: bytes, separator: str) -> bool:
    """Whether the file stops, with no line end, short of the fixed decimals that the rows before it have."""
    if block.endswith((b"\n", b"\r")):
        return False
    lines = block[-SAMPLE_BYTES:].splitlines()[1:]
    decimals = [line.rpartition(separator.encode())[2].replace(b",", b".").partition(b".")[2] for line in lines]
    before = decimals[:-1]
    padded = len(set(map(len, before))) == 1 and any(len(digits) > 1 and digits.endswith(b"0") for digits in before)
    return padded and lines[-1][-1:] in b"0123456789.,-" + separator.encode() and len(decimals[-1]) < len(before[0])


def count(block: bytes, character: str) -> int:
    """As `bytes.count`, but several times faster."""
    codes = np.frombuffer(block, np.uint8)
    parts = (codes[first : first + CACHED_BYTES] for first in range(0, len(codes), CACHED_BYTES))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)
