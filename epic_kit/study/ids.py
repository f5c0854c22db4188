"""Subjects' and stimuli's ids, which are text, and the names of their columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from epic_kit.core.sensors import words_of


def as_id(value: object) -> str:
    """A cell as an id. A whole number loses the ".0" that it gets in a column with empty cells."""
    text = unicodedata.normalize("NFC", str(value).strip())  # macOS writes the accents in file names apart
    return text.removesuffix(".0") if re.fullmatch(r"-?[0-9]+\.0", text) else text


def in_order(ids: Iterable[str]) -> list[str]:
    """Sorted as people would: P2 before P10."""
    return sorted(ids, key=order_of)


def order_of(text: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), text), text


def column_named(columns: Iterable[Any], names: Sequence[str]) -> Any:
    """The column with the first of the names that any has, whatever its case and punctuation; or None."""
    plain = {"".join(words_of(str(column))): column for column in columns}
    return next((plain[key] for name in names if (key := "".join(words_of(name))) in plain), None)
