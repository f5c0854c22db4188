"""A table's times in milliseconds: from dates, or from numbers whose unit is stated or evident."""

import re
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl

from epic_kit.io.names import quote
from epic_kit.io.numbers import Fault, filled
from epic_kit.io.options import FASTEST_HZ, SLOWEST_HZ, TIME_UNITS_MS

DAY_MS = 86_400_000
EPOCH_MS = (8e11, 4e12)  # the years 1995 to 2096
ASK_UNIT = "Give its unit with --time-unit s, ms, us or ns."

_EPOCH = datetime(1970, 1, 1)
_STAMP = (
    r"^(?:(?P<date>.*?)[\sT_,]+)??(?P<first>[0-9]+):(?P<second>[0-9]{1,2})(?::(?P<third>[0-9]{1,2}))?"
    r"(?:[.,:](?P<fraction>[0-9]+))?\s*(?P<half>[AaPp])?(?:\.?[Mm]\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_h>[0-9]{2}):?(?P<zone_min>[0-9]{2})?)?$"
)
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([ T])[0-9:]{8}[.0-9]*(Z?)")
_TWO_WAYS = re.compile(r"([0-9]{1,2})([-/. ])([0-9]{1,2})[-/. ][0-9]{2,4}")


def is_stamp(text: str) -> bool:
    """Whether a cell is a time of day, with or without a date."""
    return ":" in text and bool(re.match(_STAMP, text.strip()))


class Stamps:
    """Reads a column of dates and times block by block. Which is the day and which the month waits for the last."""

    def __init__(self, name: str, fault: Fault) -> None:
        self.name, self.fault = name, fault
        self.dates: list[tuple[int, str]] = []  # each change of date, with its row

    def of_day_ms(self, texts: pl.Series, first_row: int) -> np.ndarray:
        """Each time since the midnight of the date that is noted for it."""
        if iso := _ISO.fullmatch(
            "".join(texts.head(1).drop_nulls())
        ):  # the usual form has a parser that is several times as quick
            form = f"%Y-%m-%d{iso[1]}%H:%M:%S%.f{iso[2]}"
            if not (stamps := texts.str.to_datetime(form, time_unit="us", strict=False, cache=False)).has_nulls():
                self.dates.append((first_row, f"{_EPOCH:%Y-%m-%d}"))
                return stamps.to_physical().to_numpy() / 1000
        texts = filled(texts)
        parts = texts.str.extract_groups(_STAMP).struct.unnest()
        unclear = parts["third"].is_null() & parts["fraction"].is_null() & parts["date"].is_null()
        if (wrong := unclear & parts["half"].is_null() & texts.is_not_null()).any():
            row = wrong.arg_true()[0]
            cause = "which is no time such as 2024-03-01 14:05:09.250 or 14:05:09"
            raise self.fault(first_row + row, f"{self.name} holds the text {quote(texts[row])}, {cause}.")
        dates = parts["date"].fill_null(strategy="forward")
        changes = dates.ne_missing(dates.shift()).arg_true()
        self.dates += zip((changes + first_row).to_list(), dates.gather(changes).to_list(), strict=True)

        first, second, third, zone_h, zone_min = (
            pl.col(name).cast(pl.Float64) for name in ("first", "second", "third", "zone_h", "zone_min")
        )
        half = pl.col("half").str.to_lowercase()
        hours = pl.when(half.is_null()).then(first).otherwise(first % 12 + 12 * (half == "p"))
        seconds = (
            pl.when(third.is_null() & pl.col("fraction").is_not_null())  # as Excel shows them: 05:09.3
            .then(60 * first + second)
            .otherwise(3600 * hours + 60 * second + third.fill_null(0))
        )
        zone = (3600 * zone_h + 60 * zone_min.fill_null(0)) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        fraction = ("0." + pl.col("fraction")).cast(pl.Float64).fill_null(0)
        return parts.select(1000 * (seconds - zone.fill_null(0)) + 1000 * fraction).to_series().to_numpy()

    def add_dates(self, time_ms: np.ndarray, rising: bool) -> None:
        """Turn the times of day into ms since 1970. Times that are `rising` may pass midnight without a date."""
        if self.dates:
            days_ms = self._days_ms()
            for (row, date), (stop, _) in pairwise([*self.dates, (len(time_ms), "")]):
                time_ms[row:stop] += days_ms[date]
        elif rising:
            for row in np.flatnonzero(np.diff(time_ms) < -DAY_MS / 2)[:31]:
                time_ms[row + 1 :] += DAY_MS

    def _days_ms(self) -> dict[str, float]:
        rows = {date: row for row, date in reversed(self.dates)}
        two_ways = [match for date in rows if (match := _TWO_WAYS.fullmatch(date))]
        orders = {True, False} if two_ways else {False}  # whether the day comes first
        for match in two_ways:
            if int(match[1]) > 12 or match[2] == ".":
                orders &= {True}
            elif int(match[3]) > 12:
                orders &= {False}
        readings = [{date: self._day_ms(date, row, order) for date, row in rows.items()} for order in orders]
        if readings and readings[0] == readings[-1]:
            return readings[0]
        if len(rows) == 1:  # which day it was changes nothing but the start, so count from its midnight
            return dict.fromkeys(rows, 0.0)
        for reading in readings:
            if max(reading.values()) - min(reading.values()) < len(rows) * DAY_MS:  # one day after another
                return reading
        cause = f"{quote(two_ways[0][0])} could have the day or the month first. Write dates as in 2024-03-01."
        raise self.fault(rows[two_ways[0][0]], cause)

    def _day_ms(self, date: str, row: int, day_first: bool) -> float:
        from dateutil.parser import parse

        if days := re.fullmatch(r"([0-9]{1,6}) days?", date):  # a duration, as pandas writes it
            return float(days[1]) * DAY_MS
        try:
            day = parse(date, default=_EPOCH, dayfirst=day_first and not date[:4].isdigit(), ignoretz=True)
        except (ValueError, OverflowError):
            raise self.fault(row, f"{self.name} holds {quote(date)}, which is not a date.") from None
        return (day - _EPOCH).total_seconds() * 1000


def mean_step(times: np.ndarray) -> float:
    """The time from row to row, whatever bursts and pauses there are. It is 0 if the time stands still."""
    lag = min(max(len(times) // 64, 1), 8192)
    marks = times[::lag]
    spans = np.sort(marks[1:] - marks[:-1])
    step = spans[len(spans) // 2] / lag
    return float(step if spans[len(spans) // 4] > 0 else (times[-1] - times[0]) / (len(times) - 1))


def epoch_unit(time: float) -> str | None:
    """The unit in which a number is a date of these decades, counted from 1970."""
    return next(
        (unit for unit in ("s", "ms", "us", "ns") if EPOCH_MS[0] < time * TIME_UNITS_MS[unit] < EPOCH_MS[1]), None
    )


def rate_is_plausible(step_ms: float, slowest_hz: float = SLOWEST_HZ) -> bool:
    return 0.99 * slowest_hz * step_ms <= 1000 <= 1.01 * FASTEST_HZ * step_ms
