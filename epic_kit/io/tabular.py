"""A table of samples, with or without a column of times, as signals."""

import re
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Signal
from epic_kit.io.clock import MOMENT_MS, regular_signals, require_rising
from epic_kit.io.header import FileFault
from epic_kit.io.names import choose, listed, named, quote, time_place
from epic_kit.io.options import TIME, TIME_UNITS_MS, ReadOptions, time_unit_of
from epic_kit.io.sheets import Advance, Cells, Sheet
from epic_kit.io.times import ASK_UNIT, DAY_MS, epoch_unit, mean_step, rate_is_plausible

LARGEST_VALUE = 1e15  # its square still fits float32
RATE_TOLERANCE = 0.05  # between a rate that is given and the one that the times tell
QUICK_SENSORS = ("ecg", "bvp", "emg_zygo", "emg_coru", "emg_trap")
QUICK_HZ = 5  # nobody records those more slowly

_IN_EPIC_LAYOUT = re.compile(r"/physiology/sub_[0-9]+_vid_[0-9]+\.csv$")
_PACKED_DATE = re.compile(r"20[0-9]{2}[01][0-9][0-3][0-9][0-2][0-9]([0-5][0-9]){2}([0-9]{3})?")


@dataclass
class Samples:
    """What a table holds."""

    signals: dict[str, list[Signal]]
    places: dict[str, int]  # of the columns that were read, `time` and the stimulus among them
    stimuli: list[tuple[str, float, float]] = field(default_factory=list)
    clock: str = ""  # where the times came from, in words
    notes: list[str] = field(default_factory=list)


def read_samples(sheet: Sheet, options: ReadOptions, advance: Advance | None = None) -> Samples:
    with sheet.naming():
        places = choose(sheet.labels, options)
        time = find_time(sheet, dict(options.sensors).get(TIME))
        stimulus = named(sheet.labels, options.stimulus_column) if options.stimulus_column else None
        if time is None and not options.rate_hz:
            raise EpicError(
                f"no time column; it has {listed(sheet.labels)}. Give the sampling rate with --rate, or name the "
                "column of times with --sensor time=NAME."
            )
        if time is not None and time in places.values():
            raise EpicError(f"{quote(sheet.labels[time].name)} cannot be both the time and a sensor.")
    cells = sheet.read(
        dict.fromkeys(places.values(), np.float32),
        [] if time is None else [time],
        [] if stimulus is None else [stimulus],
        decimal=options.decimal,
        drop_blank=time is not None,  # without times, an empty row is a sample that is missing
        advance=advance,
    )
    if not (rows := len(cells)):
        raise FileFault(sheet.source, sheet.header_line, "the file is empty below its header.")
    for name, place in places.items():
        if np.fmax(np.fmax.reduce(values := cells.numbers[place]), -np.fmin.reduce(values)) > LARGEST_VALUE:
            row = int((np.abs(values) > LARGEST_VALUE).argmax())
            raise sheet.fault(row, f"{name} is {values[row]:.7g}, which no sensor reads.")
    del values

    time_ms, clock = (None, "") if time is None else _times_ms(sheet, cells, time, places, options)
    columns = {name: cells.numbers[place] for name, place in places.items()}
    cells.numbers.clear()
    notes = []
    if time_ms is None or len(time_ms) == 1:  # at most the start is known
        assert options.rate_hz
        time_ms = np.arange(rows) * (1000 / options.rate_hz) + (0 if time_ms is None else time_ms[0])
        if empty := np.count_nonzero(reduce(np.logical_and, map(np.isnan, columns.values()))):
            notes.append(f"Rows without a value count as missing samples, since they have no times: {empty} in all.")
        signals = _at_rate(time_ms, columns, options.rate_hz, sheet)
    else:
        signals = regular_signals(time_ms, columns, sheet.fault)
    signals = {name: [replace(s, unit=sheet.labels[places[name]].unit) for s in signals[name]] for name in places}
    others = {name: place for name, place in ((TIME, time), ("the stimulus", stimulus)) if place is not None}
    stimuli = [] if stimulus is None else _stretches(cells.texts[stimulus], time_ms)
    return Samples(signals, others | places, stimuli, clock, notes)


def find_time(sheet: Sheet, given: str | None = None) -> int | None:
    """The place of the times: the column that is `given`, one with a usual name, or else the only one with dates."""
    if given:
        if (place := named(sheet.labels, given)) is None:
            raise EpicError(f"no {quote(given)} column; it has {listed(sheet.labels)}.")
        return place
    if (place := time_place(sheet.labels)) is not None:
        return place
    dated = [place for place in range(len(sheet.labels)) if sheet.is_dated(place)]
    return dated[0] if len(dated) == 1 else None


def _at_rate(
    time_ms: np.ndarray, columns: dict[str, np.ndarray], rate_hz: float, sheet: Sheet
) -> dict[str, list[Signal]]:
    """Whole columns keep exactly the given rate, even where it is nearly a round one."""
    whole = [name for name, values in columns.items() if len(values) < 2 or not np.isnan(values).any()]
    signals = {name: [Signal(float(time_ms[0]), rate_hz, columns.pop(name))] for name in whole}
    return signals | regular_signals(time_ms, columns, sheet.fault)


def _times_ms(
    sheet: Sheet, cells: Cells, place: int, sensors: dict[str, int], options: ReadOptions
) -> tuple[np.ndarray, str]:
    """The rows' times, or only the first where the given rate tells the others; and how they were read, in words."""
    times, rate_hz = cells.numbers[place], options.rate_hz
    if not (finite := np.isfinite(times)).all():
        raise sheet.fault(int(finite.argmin()), "the row has no time.")
    require_rising(times, sheet.fault, repeats=True)
    step = mean_step(times)
    stated = "ms" if place in cells.dated else time_unit_of(sheet.labels[place].unit)
    unit = stated or options.time_unit
    if rate_hz:
        fitting = [u for u, ms in TIME_UNITS_MS.items() if abs(step * ms * rate_hz / 1000 - 1) < RATE_TOLERANCE]
        if not unit and not fitting and step == 1:  # it counts the samples
            whole = times[-1] - times[0] == len(times) - 1
            return (times[:1] if whole else times) * (1000 / rate_hz), "in samples"
        coarse = np.count_nonzero(times[1:] > times[:-1]) < min(3, len(times) - 1)
        if coarse and (unit := unit or epoch_unit(times[0])):
            return times[:1] * TIME_UNITS_MS[unit], "for the start alone"
        if not fitting or unit not in (None, *fitting):
            cause = f"time rises by {step:.6g}{f' {unit}' if unit else ''} a row, which does not fit --rate {rate_hz:g}"
            raise sheet.fault(1, f"{cause}. Leave out the rate, or the column if it is wrong.")
        unit = unit or fitting[0]
    if not step:
        raise sheet.fault(1, f"time repeats {times[0]:.14g} throughout, and tells no rate. Give that with --rate.")
    quick = [cells.numbers[place] for name, place in sensors.items() if name in QUICK_SENSORS]
    unit = unit or _evident_unit(sheet, place, times, step, quick)
    if (
        unit == "ms"
        and not stated
        and step < 0.3
        and (step < 0.049 or times[-1] - times[0] < MOMENT_MS)
        and not rate_hz
    ):
        raise sheet.fault(1, f"time rises by {step:.3g} a row, so it seems to be in seconds, not in milliseconds.")
    if not rate_is_plausible(step_ms := step * TIME_UNITS_MS[unit]):
        cause = f"time rises by {step:.6g} {unit} a row, which is {1000 / step_ms:.3g} Hz. Is that its unit?"
        raise sheet.fault(1, f"{cause} The sampling rate must be from 0.5 Hz to 20 kHz.")
    if unit != "ms":
        with np.errstate(over="ignore"):
            times *= TIME_UNITS_MS[unit]
    return times, "as dates" if place in cells.dated else f"in {unit}"


def _evident_unit(sheet: Sheet, place: int, times: np.ndarray, step: float, quick: list[np.ndarray]) -> str:
    """The only unit in which the times can be those of a recording of these sensors."""
    if _IN_EPIC_LAYOUT.search(Path(sheet.source).absolute().as_posix()):
        return "ms"
    if (label := sheet.labels[place]).unit.lower() in ("h", "hr", "hours", "d", "days", "samples", "ticks"):
        raise sheet.fault(0, f"time is in {label.unit}. Give it in seconds, or the sampling rate with --rate.")
    if _PACKED_DATE.fullmatch(digits := f"{times[0]:.0f}"):
        raise sheet.fault(0, f"time is {digits}, a date in digits alone. Write it as in 2024-03-01 14:05:09.250.")
    slowest_hz = QUICK_HZ if quick else 0.5
    if (unit := epoch_unit(times[0])) and rate_is_plausible(step * TIME_UNITS_MS[unit]):
        return unit
    as_ms, as_s = rate_is_plausible(step, slowest_hz), rate_is_plausible(1000 * step, slowest_hz)
    if as_ms and not as_s and step < 0.9:  # far above 1 kHz a waveform is smooth; at a few Hz it is not
        as_s = not any(map(_is_smooth, quick))
    if as_ms and as_s and step >= 0.9:
        as_s = 1000 * (times[-1] - times[0]) < 2 * DAY_MS and label.name.lower() != "daqtime"
    if as_ms != as_s:
        return "ms" if as_ms else "s"
    readings = [
        f"{1000 / (step * ms):.4g} Hz for {(times[-1] - times[0]) * ms / 1000:.4g} s if it is in {words}"
        for words, ms in {"seconds": 1e3, "milliseconds": 1, "microseconds": 1e-3, "nanoseconds": 1e-6}.items()
        if rate_is_plausible(step * ms)
    ]
    told = f", which is {', or '.join(readings)}" if readings else ""
    raise sheet.fault(1, f"time rises by {step:.6g} a row{told}. {ASK_UNIT}")


def _is_smooth(values: np.ndarray) -> bool:
    values = values[:100_000].astype(float)
    values = values[~np.isnan(values)]
    return len(values) > 2 and bool(np.mean(np.diff(values) ** 2) < 0.2 * values.var() and len(values) > 2000)


def _stretches(ids: pl.Series, time_ms: np.ndarray) -> list[tuple[str, float, float]]:
    runs = ids.rle().struct.unnest()
    stops = runs["len"].cum_sum().to_numpy().astype(np.int64)
    spans_ms = time_ms[stops - runs["len"].to_numpy()].tolist(), time_ms[stops - 1].tolist()
    names = ["" if name in ("NA", "NaN", "nan", "#N/A") else name for name in runs["value"]]
    return list(zip(names, *spans_ms, strict=True))
