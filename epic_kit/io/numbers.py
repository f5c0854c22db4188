"""Numbers from text, with either decimal mark and with marks between the thousands."""

from collections.abc import Callable

import numpy as np
import polars as pl

from epic_kit.core.errors import EpicError
from epic_kit.io.header import EMPTY
from epic_kit.io.names import quote

Fault = Callable[[int, str], EpicError]  # from a row and a cause

ADVICE = "Say which is the decimal mark with --decimal point or --decimal comma."

_EMPTY = [text.lower() for text in EMPTY]
_SPACED = r"^[+-]?[0-9]{1,3}(['\u2019 \u00a0\u202f][0-9]{3})+([.,][0-9]*)?$"
_GROUPED = {
    "point": r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$",
    "comma": r"^[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$",
}
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # before the decimals, and between the thousands


def filled(texts: pl.Series) -> pl.Series:
    """The cells without padding, and null where one stands for no value."""
    texts = texts.str.strip_chars()
    return texts.set(texts.str.to_lowercase().is_in(_EMPTY).fill_null(False), None)


def has_decimal_comma(texts: pl.Series) -> bool:
    """Whether a cell has a comma that cannot stand between thousands."""
    decimal = texts.str.contains(r"^\s*[+-]?[0-9]*,[0-9]+\s*$")
    return bool((decimal & ~texts.str.strip_chars().str.contains(_GROUPED["point"])).any())


def numbers_of(texts: pl.Series, name: str, fault: Fault, decimal: str | None, commas_decimal: bool) -> np.ndarray:
    """A column as float64. `commas_decimal` says that the file gives reason to read "1,005" as about 1."""
    written = filled(texts)
    texts = written.str.replace_all("\N{MINUS SIGN}", "-", literal=True)
    if (spaced := texts.str.contains(_SPACED).fill_null(False)).any():
        texts = texts.str.replace_all(r"[^0-9.,+-]", "").zip_with(spaced, texts)
    decimal = decimal or _decimal_mark(texts, name, fault, commas_decimal)
    mark, other = _MARKS[decimal]
    plain = texts.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False)
    if (wrong := numbers.is_null() & texts.is_not_null()).any():
        row = wrong.arg_true()[0]
        raise fault(row, f"{name} holds the text {quote(written[row])}, not a number.")
    if (wrong := texts.str.contains(other, literal=True) & ~texts.str.contains(_GROUPED[decimal])).any():
        row = wrong.arg_true()[0]
        raise fault(row, f"{name} is {quote(written[row])}, which is no number with a decimal {decimal}.")
    return numbers.to_numpy()


def _decimal_mark(texts: pl.Series, name: str, fault: Fault, commas_decimal: bool) -> str:
    for decimal, (mark, other) in _MARKS.items():
        marks = texts.str.count_matches(other, literal=True) + texts.str.count_matches(mark, literal=True)
        if (texts.str.contains(_GROUPED[decimal]) & (marks > 1)).any():
            return decimal
    points, commas = (texts.str.contains(rf"^[+-]?[0-9]*[{mark}][0-9]*([eE][+-]?[0-9]+)?$") for mark in ".,")
    if not commas.any():
        return "point"
    if points.any():
        row = min(points, commas, key=lambda marked: marked.sum()).arg_true()[0]
        raise fault(row, f"{name} mixes points and commas, so {quote(texts[row])} is ambiguous. {ADVICE}")
    if not (commas_decimal or has_decimal_comma(texts)):
        cell = texts[row := commas.arg_true()[0]]
        readings = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
        raise fault(row, f"{name} is {quote(cell)}, which could be {readings}. {ADVICE}")
    return "comma"


def require_no_thousands(values: np.ndarray, name: str, fault: Fault) -> None:
    """Refuse whole numbers up to 999 beside fractions just above 1: their mark stands between the thousands."""
    if not 500 <= np.fmax.reduce(values, initial=0) < 1000:
        return
    fractions = (values != np.floor(values)) & ~np.isnan(values)
    if not fractions.any() or not 1 < values[fractions].min() < 1.5 or values[fractions].max() >= 100:
        return
    thousandths = values[fractions].astype(float) * 1000
    if np.abs(thousandths - thousandths.round()).max() < 0.01 and len(np.unique(values[values >= 100])) > 2:
        value = values[row := int(fractions.argmax())]
        raise fault(row, f"{name} could be {value:.3f} or, with a thousands separator, {1000 * value:.0f}. {ADVICE}")
