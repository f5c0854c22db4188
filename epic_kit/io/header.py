"""A CSV file's header: its separator, and which column is which."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from epic_kit.core.errors import EpicError

TIME = "time"
ALIASES = {"daqtime": TIME, "jstime": TIME, "eda": "gsr"}
SEPARATORS = ",;\t"
SEARCHED_LINES = 50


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
    separator: str
    cells: tuple[str, ...]  # as written
    places: dict[str, int]  # `time`, then those of the wanted columns that the file has


def lines_of(content: bytes) -> io.TextIOWrapper:
    """The file as text, decoded as it is read. Only names and numbers matter, and those are ASCII."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace", newline="")


def read_header(content: bytes, source: str, wanted: Sequence[str]) -> Header:
    """Find `time` and the `wanted` columns on the first line that is not blank."""
    filled = ((n, line.strip("\r\n")) for n, line in enumerate(lines_of(content), 1) if line.strip(' ,;\t\r\n"'))
    if (first := next(filled, None)) is None:
        raise FileFault(source, None, "the file is empty.")
    number, line = first
    if "\0" in line:
        raise FileFault(source, number, "not UTF-8 text. Save the file as CSV in UTF-8.")
    if (split := _split(line)) is None:
        for later, other in islice(filled, SEARCHED_LINES):
            if _split(other):
                cause = f"{quote(line)} stands above the header, which is on line {later}. Delete what is above it."
                raise FileFault(source, number, cause)
        cause = f"the header has no `time` column between commas, semicolons or tabs; it reads {quote(line, 90)}."
        raise FileFault(source, number, cause)

    separator, cells = split
    names = [_canonical(cell) for cell in cells]
    for name in (TIME, *wanted):
        if names.count(name) > 1:
            twins = " and ".join(quote(cell) for cell in cells if _canonical(cell) == name)
            raise FileFault(source, number, f"more than one column gives {name}: {twins}. Keep one.")
    places = {name: names.index(name) for name in (TIME, *wanted) if name in names}
    return Header(number, separator, tuple(cells), places)


def quote(text: str, limit: int = 40) -> str:
    """A piece of a user's file, made safe to print."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def _canonical(cell: str) -> str:
    name = "_".join(cell.lower().replace("-", " ").split())
    return ALIASES.get(name, name)


def _split(line: str) -> tuple[str, list[str]] | None:
    """The separator under which the line has a time column, and the line's cells."""
    for separator in SEPARATORS:
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))
        if TIME in map(_canonical, cells):
            return separator, cells
    return None
