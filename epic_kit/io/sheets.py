"""Tables of any format, read block by block, so that memory holds only the columns that are wanted."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import polars as pl

from epic_kit.core.errors import EpicError
from epic_kit.io.header import FileFault, Header, read_header
from epic_kit.io.names import Label, label_of
from epic_kit.io.numbers import has_decimal_comma, numbers_of, require_no_thousands
from epic_kit.io.rows import SAMPLE_BYTES, careful_cells, count, ends_inside_a_number, filled_rows, regular_cells
from epic_kit.io.times import Stamps, is_stamp

MOST_BYTES = 10**10
BLOCK_BYTES = 1 << 24
BLOCK_ROWS = 1 << 20
HEAD_BYTES = 1 << 20  # tell the encoding
ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # the first that fits; the two wide ones need their mark
PARQUET = (".parquet", ".pq")

Item = TypeVar("Item")
Advance = Callable[[float], object]  # is called with each further share of the work; the shares add up to 1
Block = tuple[dict[int, pl.Series], float]  # some rows of the columns at these places, and their share of the table


def require_size(source: object, size: float) -> None:
    if size > MOST_BYTES:
        cause = f"it holds {size / 1e9:.3g} GB, and the limit is {MOST_BYTES / 1e9:g} GB. Split it into parts."
        raise FileFault(str(source), None, cause)


@dataclass
class Cells:
    """Columns by their places. An empty cell is NaN among numbers, and "" in a text."""

    numbers: dict[int, np.ndarray] = field(default_factory=dict)
    texts: dict[int, pl.Series] = field(default_factory=dict)
    dated: set[int] = field(default_factory=set)  # the numbers that came from dates or durations, and so are ms

    def __len__(self) -> int:
        return max([0, *map(len, self.numbers.values()), *map(len, self.texts.values())])


class Sheet(ABC):
    """A table with named columns."""

    source: str
    labels: tuple[Label, ...]
    header_line: int | None = None
    separator = ""
    _kept: np.ndarray | None = None  # which rows are left, once some are dropped

    @abstractmethod
    def is_dated(self, place: int) -> bool:
        """Whether the column holds dates, times of day or durations."""

    @abstractmethod
    def _blocks(self, numbers: Mapping[int, type], others: Collection[int], decimal: str | None) -> Iterator[Block]:
        """Any column may come as text."""

    @abstractmethod
    def _fault(self, row: int, cause: str) -> FileFault: ...

    def fault(self, row: int, cause: str) -> FileFault:
        """A fault that names the line of one of the rows that `read` gave."""
        return self._fault(int(row if self._kept is None else np.flatnonzero(self._kept)[row]), cause)

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Turn an error about the columns' names into a fault of the header."""
        try:
            yield
        except EpicError as error:
            raise FileFault(self.source, self.header_line, str(error)) from None

    def read(
        self,
        numbers: Mapping[int, type],
        times: Collection[int] = (),
        texts: Collection[int] = (),
        *,
        decimal: str | None = None,
        drop_blank: bool = True,
        rising: bool = True,
        advance: Advance | None = None,
    ) -> Cells:
        """Read `numbers` as their NumPy types, and `times` as float64. A row is blank if these are all empty in it."""
        types = {**numbers, **dict.fromkeys(times, np.float64)}
        dated = [place for place in times if self.is_dated(place)]
        plain = {place: kind for place, kind in types.items() if place not in texts and place not in dated}
        stamps: dict[int, Stamps] = {}
        stored = {place: bytearray() for place in types}  # grows in place, where joining blocks would double it
        pieces: dict[int, list[pl.Series]] = {place: [pl.Series(dtype=pl.Categorical)] for place in texts}
        cells, rows, self._kept = Cells(), 0, None
        for block, share in self._blocks(plain, {*types, *texts} - {*plain}, decimal):
            for place, kind in types.items():
                column, name = block[place], self.labels[place].name
                if place in times and place not in stamps and _starts_with_stamp(column):
                    stamps[place] = Stamps(name, self._fault)
                if place in stamps:
                    values = stamps[place].of_day_ms(column.cast(pl.String), rows)
                elif place in times and column.dtype.is_temporal():
                    values = _temporal_ms(column)
                    cells.dated.add(place)
                else:
                    values = self._numbers(block, place, rows, decimal)
                with np.errstate(over="ignore"):
                    stored[place] += np.ascontiguousarray(values, kind).data
            for place in texts:
                text = block[place].cast(pl.String).str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
                pieces[place].append(text.str.strip_chars().fill_null("").cast(pl.Categorical))
            rows += len(next(iter(block.values()), ()))
            if advance:
                advance(share)
        cells.numbers = {place: np.frombuffer(stored.pop(place), kind) for place, kind in types.items()}
        cells.texts = {place: pl.concat(pieces.pop(place)) for place in texts}
        for place, column_stamps in stamps.items():
            column_stamps.add_dates(cells.numbers[place], rising)
            cells.dated.add(place)
        if drop_blank:
            self._drop_blank(cells)
        return cells

    def _numbers(self, block: dict[int, pl.Series], place: int, first_row: int, decimal: str | None) -> np.ndarray:
        def fault(row: int, cause: str) -> FileFault:
            return self._fault(first_row + row, cause)

        column, name = block[place], self.labels[place].name
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            values = (column if column.dtype.is_float() else column.cast(pl.Float64)).to_numpy()
        else:
            commas_decimal = self.separator not in ("", ",") or any(
                has_decimal_comma(other) for other in block.values() if other.dtype == pl.String
            )
            values = numbers_of(column.cast(pl.String), name, fault, decimal, commas_decimal)
        if self.separator and not decimal:
            require_no_thousands(values, name, fault)
        return values

    def _drop_blank(self, cells: Cells) -> None:
        blank = np.ones(len(cells), bool)
        for values in reversed(cells.numbers.values()):
            if not np.logical_and(blank, np.isnan(values), out=blank).any():
                return
        for column in cells.texts.values():
            blank &= (column == "").to_numpy()
        if blank.any():
            self._kept = kept = ~blank
            for place in cells.numbers:
                cells.numbers[place] = cells.numbers[place][kept]
            cells.texts = {place: column.filter(kept) for place, column in cells.texts.items()}


def _starts_with_stamp(column: pl.Series) -> bool:
    return column.dtype == pl.String and any(map(is_stamp, column.filter(column.str.contains("[0-9]")).head(1)))


def _temporal_ms(column: pl.Series) -> np.ndarray:
    unit = "ns" if column.dtype == pl.Time else getattr(column.dtype, "time_unit", "day")
    return column.to_physical().cast(pl.Float64).to_numpy() / {"ns": 1e6, "us": 1e3, "ms": 1, "day": 1 / 864e5}[unit]


def _encoding(head: bytes) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(head, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False, steps=1)
    return min((match.encoding for match in matches), key=ENCODINGS.index, default="utf_8")


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make each next item in a thread, while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item


class CsvSheet(Sheet):
    def __init__(
        self,
        opener: Callable[[], IO[bytes]],
        size: int,
        source: str,
        asked: Sequence[str] = (),
        header: Header | None = None,
    ) -> None:
        """`asked` are names beside the usual ones that may mark the header. A format that knows its own gives it."""
        self._opener, self._size, self.source = opener, size, source
        self._block_rows: list[int] = []
        with opener() as file:
            head = file.read(min(size + 1, HEAD_BYTES))
        if len(head) < min(size + 1, HEAD_BYTES):  # all of it, so it need not be opened again
            self._opener = partial(io.BytesIO, head)
        else:  # end between two characters, however wide they are
            end = head.rfind(b"\n")
            head = head[: end + end % 2]
        self.encoding = "utf_8" if head.isascii() else _encoding(head)
        lone_returns = b"\r" in head and head[:-1].count(b"\r") > head.count(b"\r\n")
        self._as_is = self.encoding == "utf_8" and not lone_returns  # decoding takes as long as parsing
        self.header = header or read_header(self.lines(), source, asked)
        self.labels, self.header_line, self.separator = self.header.labels, self.header.line, self.header.separator

    @classmethod
    def of(cls, content: bytes, source: str, asked: Sequence[str] = ()) -> "CsvSheet":
        return cls(partial(io.BytesIO, content), len(content), source, asked)

    def lines(self) -> Iterator[str]:
        with self._text() as text:
            yield from iter(partial(text.readline, BLOCK_BYTES), "")

    def is_dated(self, place: int) -> bool:
        return any(map(is_stamp, self.header.first_row[place : place + 1]))

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._opener(), self.encoding, errors="replace")

    def _bytes(self) -> Iterator[tuple[bytes, bool]]:
        """Whole rows in UTF-8, each ending in LF or CRLF, and whether they are the last."""
        file: IO[Any] = self._opener() if self._as_is else self._text()
        utf8: Callable[[Any], bytes] = bytes if self._as_is else str.encode
        with file:
            for _ in range(self.header.last_line):
                file.readline(BLOCK_BYTES)
            block = utf8(file.read(min(BLOCK_BYTES, self._size))).removeprefix(codecs.BOM_UTF8)
            while block:
                block += utf8(file.readline(BLOCK_BYTES))
                if b'"' in block and count(block, '"') % 2:  # it ends in a cell of several lines
                    for _ in range(100):
                        block += (line := utf8(file.readline(HEAD_BYTES)))
                        if line.count(b'"') % 2:
                            break
                following = utf8(file.read(min(BLOCK_BYTES, self._size)))
                yield block, not following
                block = following

    def _blocks(self, numbers: Mapping[int, type], others: Collection[int], decimal: str | None) -> Iterator[Block]:
        if self._size <= BLOCK_BYTES:
            return self._parsed(self._bytes(), numbers, others, decimal)
        return _ahead(self._parsed(_ahead(self._bytes()), numbers, others, decimal))

    def _parsed(
        self,
        blocks: Iterator[tuple[bytes, bool]],
        numbers: Mapping[int, type],
        others: Collection[int],
        decimal: str | None,
    ) -> Iterator[Block]:
        header, places = self.header, [*numbers, *others]
        self._block_rows, lines, left, tail = [], header.last_line, 1.0, b""
        for block, last in blocks:
            body = block.rstrip(b"\r\n") + b"\n" if last else block
            if regular := regular_cells(body, header, numbers, decimal):
                columns = {place: regular[place] for place in places}
            else:
                columns = careful_cells(body, self.source, header, lines, places, last)
            self._block_rows.append(len(next(iter(columns.values()), ())))
            tail = tail[-SAMPLE_BYTES:] + block[-SAMPLE_BYTES:]
            if last and ends_inside_a_number(tail, header.separator):
                cause = "the last row is truncated: the file ends inside its last number."
                raise FileFault(self.source, lines + count(block, "\n") + 1, cause)
            lines += len(regular[0]) if regular and b'"' not in block else count(block, "\n")
            share = left if last else min(left, len(block) / self._size)
            left -= share
            yield columns, share

    def _fault(self, row: int, cause: str) -> FileFault:
        lines, sizes = self.header.last_line, iter(self._block_rows)
        for block, last in self._bytes():
            if row < (rows := next(sizes, row + 1)) or last:
                found = next(islice(filled_rows(block, self.source, self.header, lines), row, None), [None])
                return FileFault(self.source, found[0], cause)
            row, lines = row - rows, lines + count(block, "\n")
        return FileFault(self.source, None, cause)


class FrameSheet(Sheet):
    """A data frame or a Parquet file. `rows(places, first, count)` gives a part of it."""

    def __init__(
        self, source: str, names: Sequence[str], length: int, rows: Callable[[list[int], int, int], list[pl.Series]]
    ) -> None:
        self.source, self.labels, self._length, self._rows = source, tuple(map(label_of, names)), length, rows

    def is_dated(self, place: int) -> bool:
        (column,) = self._rows([place], 0, 10)
        return (column.dtype.is_temporal() and column.dtype != pl.Date) or _starts_with_stamp(column)

    def _blocks(self, numbers: Mapping[int, type], others: Collection[int], decimal: str | None) -> Iterator[Block]:
        places = [*numbers, *others]
        for first in range(0, self._length, BLOCK_ROWS):
            count = min(BLOCK_ROWS, self._length - first)
            columns = dict(zip(places, self._rows(places, first, count), strict=True))
            for place, column in columns.items():
                if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
                    raise FileFault(self.source, None, f"{self.labels[place].name} must hold one value in each row.")
            yield columns, count / self._length

    def _fault(self, row: int, cause: str) -> FileFault:
        return FileFault(self.source, None, f"in row {row}, counted from 0, {cause}")


def open_sheet(source: Any, name: str, asked: Sequence[str] = ()) -> Sheet:
    """A CSV or Parquet file, a data frame of pandas or Polars, or a mapping from names to arrays."""
    if isinstance(source, Path):
        require_size(name, size := source.stat().st_size)
        if not source.is_file():
            raise FileFault(name, None, f"it is {'a folder' if source.is_dir() else 'not a plain file'}.")
        if source.suffix.lower() in PARQUET:
            return _polars_sheet(pl.scan_parquet(source.absolute(), glob=False, hive_partitioning=False), name)
        return CsvSheet(lambda: source.open("rb"), size, name, asked)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _polars_sheet(source.lazy(), name)
    return _pandas_sheet(source, name)


def _polars_sheet(frame: pl.LazyFrame, name: str) -> Sheet:
    def collected(query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise FileFault(name, None, f"cannot be read as Parquet: {str(error).splitlines()[0]}") from None

    def rows(places: list[int], first: int, count: int) -> list[pl.Series]:
        require_size(name, 4 * length * len(places))  # a small file may unpack to any size
        return collected(frame.select(pl.nth(places)).slice(first, count)).get_columns()

    length = collected(frame.select(pl.len())).item()
    return FrameSheet(name, collected(frame.head(0)).columns, length, rows)


def _pandas_sheet(frame: Any, name: str) -> Sheet:
    import pandas as pd

    if isinstance(frame, Mapping | pd.Series):
        try:
            frame = pd.DataFrame(frame)
        except (ValueError, TypeError) as error:
            raise FileFault(name, None, f"its columns make no table: {error}.") from None
    if not isinstance(frame, pd.DataFrame):
        raise EpicError(f"Expected a path, a data frame or a mapping from names to arrays, not {type(frame).__name__}.")
    names = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame.columns]
    columns = [frame.iloc[:, place].array for place in range(len(names))]
    for level, key in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if (key is not None or index.dtype.kind in "mM") and str(key) not in names:
            names.append("index" if key is None else str(key))
            columns.append(index.array)

    def converted(part: Any) -> pl.Series:
        kind = part.dtype.kind
        if kind in "mM":
            return pl.Series(part.to_numpy(f"{kind}8[us]"))
        if kind in "iu" and not part.isna().any():
            return pl.Series(part.to_numpy(f"{kind}8"))
        if kind in "iuf":
            return pl.Series(part.to_numpy(np.float64, na_value=np.nan), nan_to_null=True)
        cells = [None if gap else str(cell) for cell, gap in zip(part, part.isna(), strict=True)]
        return pl.Series(cells, dtype=pl.String)

    def rows(places: list[int], first: int, count: int) -> list[pl.Series]:
        return [converted(columns[place][first : first + count]) for place in places]

    return FrameSheet(name, names, len(frame), rows)
