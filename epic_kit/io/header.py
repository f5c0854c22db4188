"""Finding a CSV file's header among titles and comments, with its separator and its row of units."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, zip_longest

from epic_kit.core.errors import EpicError
from epic_kit.io.names import Label, is_known, is_unit, label_of, quote

SEPARATORS = ";,\t| "  # the first is that of a lone column, whose commas are then part of its numbers
SEARCHED_LINES = 500
EMPTY = ("", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None", "<NA>", "NaT")

_NUMERIC = re.compile(r"""[-+.,;:/|"'\sTZeE]*[0-9][-+.,;:/|"'\sTZeE0-9]*""")  # a number, a date, or a row of them
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?[.,]?[0-9][-+.,:/\sTZeE0-9]*([AP]M)?")


class FileFault(EpicError):
    """A fault that names its file and, where it has one, its line."""

    def __init__(self, source: str, line: int | None, cause: str) -> None:
        super().__init__(source, line, cause)

    def __str__(self) -> str:
        source, line, cause = self.args
        return f"{source}: {cause}" if line is None else f"{source}, line {line}: {cause}"


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    last_line: int  # the one before the rows, which is 0 in a file without a header
    separator: str
    cells: tuple[str, ...]  # as written, one for each cell of a row
    units: tuple[str, ...] = ()
    first_row: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[Label, ...]:
        units = self.units[: len(self.cells)]
        return tuple(label_of(cell, unit) for cell, unit in zip_longest(self.cells, units, fillvalue=""))


def read_header(lines: Iterable[str], source: str, asked: Sequence[str] = ()) -> Header:
    """The last line above the rows that names a time, a sensor or one of the columns `asked` for."""
    header, row = None, ""
    above = None  # the last line of text, in case no line has a known name
    for number, line in enumerate(islice(lines, SEARCHED_LINES), 1):
        line = line.strip("\ufeff\n")
        if "\0" in line:
            raise FileFault(source, number, "not text, nor a format that epic-kit reads. Export the data as CSV.")
        if not line.strip(' ,;\t"'):
            continue
        split = None if _NUMERIC.fullmatch(line) else _named_cells(line, tuple(asked))
        if split and (header is None or _outranks(split[1], header, bool(row), asked)):
            header, row = Header(number, number, *split), ""
        elif header is None:
            if not _NUMERIC.fullmatch(line):
                above = number, line
            elif not row or (above and above[0] == number - 1):
                row, unnamed = line, _unnamed(above, number, line)
        elif any(map(_NUMBER.fullmatch, cells := _cells(line, header.separator))):
            row = row or line
            if len(cells) >= len(header.cells) > 1 and _NUMBER.fullmatch(cells[0]):
                break
        elif not row and number <= header.line + 3 and _may_be_units(cells, header):
            header = replace(header, last_line=number, units=cells)
    if header is None and not row:
        if above is None:
            raise FileFault(source, None, "the file is empty.")
        raise FileFault(source, None, f"no header with rows of numbers below it; line {above[0]} is {quote(above[1])}.")
    return _fitted(header or unnamed, row)


def _cells(line: str, separator: str) -> tuple[str, ...]:
    return tuple(next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)))


@lru_cache(256)
def _named_cells(line: str, asked: tuple[str, ...]) -> tuple[str, tuple[str, ...]] | None:
    """The separator that gives the line the most known names, and its cells. NumPy writes a header as a comment."""
    line = line.lstrip("#% ")
    splits = [(separator, _cells(line, separator)) for separator in SEPARATORS[:-1] if line and separator in line]
    if not splits and line:
        splits = [(SEPARATORS[0], _cells(line, SEPARATORS[0]))]
        splits += [(" ", _cells(line.strip(), " "))] * ("(" not in line or '"' in line)
    counts = [_known(cells, asked) for _, cells in splits]
    return splits[counts.index(max(counts))] if any(counts) else None


def _outranks(cells: tuple[str, ...], header: Header, has_rows: bool, asked: Sequence[str]) -> bool:
    """Whether a later line with a known name is the header, rather than a row that happens to hold such a word."""
    if any(map(_NUMBER.fullmatch, cells)):
        return False
    rival = has_rows and len(cells) == len(header.cells)
    return not rival or _known(cells, asked) > _known(header.cells, asked)


def _known(cells: tuple[str, ...], asked: Sequence[str]) -> int:
    return sum(len(cell) < 200 and is_known(cell, asked) for cell in cells)


def _unnamed(above: tuple[int, str] | None, number: int, row: str) -> Header:
    """The header of rows that have no known name above them: the line before, if it fits, or else numbers."""
    separator = next((each for each in ";\t|, " if each in row.strip()), SEPARATORS[0])
    width = len(_cells(row.strip(), separator))
    if above and len(cells := _cells(above[1], separator)) in (width, width - 1):
        return Header(above[0], above[0], separator, cells)
    return Header(number, number - 1, separator, tuple(f"column {place + 1}" for place in range(width)))


def _may_be_units(cells: tuple[str, ...], header: Header) -> bool:
    return any(map(is_unit, cells)) and abs(len(cells) - len(header.cells)) <= 1 and not cells[0].startswith("#")


def _fitted(header: Header, row: str) -> Header:
    """The header with as many cells as its rows, which may start with R's row names or end in a separator."""
    cells, first_row = header.cells, _cells(row, header.separator) if row else ()
    if len(first_row) == len(cells) + 1 and first_row[-1].strip():
        if row.startswith('"') or (header.separator != "," and first_row[0].isdigit()):
            cells = ("", *cells)
    elif not any(map(str.strip, first_row[len(cells) :] + cells[len(first_row) :])):
        cells = (cells + ("",) * len(first_row))[: len(first_row)]
    return replace(header, cells=cells, first_row=first_row)
