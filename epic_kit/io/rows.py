"""Reading a CSV file row by row: slow, but it takes irregular files and knows each line's number."""

import csv
import re
from array import array
from collections.abc import Iterator

import numpy as np

from epic_kit.io.header import FileFault, Header, lines_of, quote

EMPTY = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
SAMPLE_BYTES = 8192

_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)


def parse_rows(content: bytes, source: str, header: Header) -> list[np.ndarray]:
    """The columns in `header.places`."""
    width = len(header.cells)
    named = max(place for place, cell in enumerate(header.cells) if cell.strip()) + 1
    numbers = array("d")
    marks: dict[str, str] = {}  # each column's decimal mark
    rows = filled_rows(content, source, header)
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
    return list(np.array(numbers).reshape(-1, len(header.places)).T)


def filled_rows(content: bytes, source: str, header: Header) -> Iterator[tuple[int, list[str]]]:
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


def ends_inside_a_number(content: bytes, separator: str) -> bool:
    """Whether the file stops, with no line end, short of the fixed decimals that the rows before it have."""
    if content.endswith((b"\n", b"\r")):
        return False
    cells = [line.rpartition(separator.encode())[2] for line in content[-SAMPLE_BYTES:].splitlines()[1:]]
    decimals = [cell.replace(b",", b".").partition(b".")[2] for cell in cells]
    before = decimals[:-1]
    padded = len(set(map(len, before))) == 1 and any(len(digits) > 1 and digits.endswith(b"0") for digits in before)
    return padded and separator.encode() in content.rpartition(b"\n")[2] and len(decimals[-1]) < len(before[0])
