"""What a user says about a recording, where its file does not."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.sensors import canonical_sensor

TIME = "time"
TIME_UNITS_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "min": 6e4}
SLOWEST_HZ, FASTEST_HZ = 0.5, 20_000.0

_TIME_UNIT_SPELLINGS = {
    "ns": ("nsec", "nanos", "nanosecond", "nanoseconds"),
    "us": ("\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "usec", "micros", "microsecond", "microseconds"),
    "ms": ("msec", "msecs", "millis", "millisec", "millisecond", "milliseconds"),
    "s": ("sec", "secs", "second", "seconds"),
    "min": ("mins", "minute", "minutes"),
}
_DECIMAL_MARKS = {"point": "point", ".": "point", "comma": "comma", ",": "comma"}

Pairs = Mapping[str, str] | Iterable[str] | None  # {"gsr": "EDA 1"}, or ["gsr=EDA 1"] as on the command line


@dataclass(frozen=True)
class ReadOptions:
    """How to read a recording. `ReadOptions.of` makes one from what a user gives, and checks it."""

    channels: tuple[str, ...] = ()  # the sensors to read; empty means all that are there
    require: bool = True  # whether one of `channels` or `columns` that is not there is a fault
    sensors: tuple[tuple[str, str], ...] = ()  # a sensor, or `time`, and the name of its column
    units: tuple[tuple[str, str], ...] = ()  # a sensor and its unit
    own_units_first: bool = False  # whether a unit that the file states stands against `units`
    alone: bool = True  # or one of a data set, whose checks see more than one recording can show
    rate_hz: float | None = None  # of a table without times, or with times of no stated unit
    time_unit: str | None = None  # of a table's times: one of TIME_UNITS_MS
    decimal: str | None = None  # the decimal mark of a table in which "1,005" could be either: "point" or "comma"
    columns: tuple[str, ...] = ()  # further columns, read as they are
    stimulus_column: str | None = None  # cuts a session into trials

    @classmethod
    def of(
        cls,
        *,
        channels: Iterable[str] = (),
        require: bool = True,
        sensors: Pairs = None,
        units: Pairs = None,
        rate_hz: float | None = None,
        time_unit: str | None = None,
        decimal: str | None = None,
        columns: Iterable[str] = (),
        stimulus_column: str | None = None,
    ) -> Self:
        names = channels if isinstance(channels, str) else ",".join(map(str, channels or ()))
        chosen = {_sensor(name, SENSORS) for name in names.split(",") if name.strip()}
        if time_unit is not None and not time_unit_of(str(time_unit)):
            raise EpicError(f"Unknown time unit {time_unit!r}; choose from {', '.join(TIME_UNITS_MS)}.")
        if decimal not in (None, *_DECIMAL_MARKS):
            raise EpicError(f"The decimal mark is point or comma, not {decimal!r}.")
        return cls(
            channels=tuple(sensor for sensor in SENSORS if sensor in chosen),
            require=require,
            sensors=_pairs(sensors, "--sensor", "gsr=COLUMN", (*SENSORS, TIME)),
            units=_pairs(units, "--unit", "gsr=kohm", SENSORS),
            rate_hz=None if rate_hz is None else _rate(rate_hz),
            time_unit=None if time_unit is None else time_unit_of(time_unit),
            decimal=decimal and _DECIMAL_MARKS[decimal],
            columns=(columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns)),
            stimulus_column=stimulus_column,
        )


def time_unit_of(text: str) -> str | None:
    """The key of TIME_UNITS_MS that `text` spells, if it spells one."""
    word = text.strip().lower()
    return next((unit for unit, others in _TIME_UNIT_SPELLINGS.items() if word == unit or word in others), None)


def _sensor(name: str, known: tuple[str, ...]) -> str:
    sensor = canonical_sensor(name.strip().lower())
    if sensor not in known:
        raise EpicError(f"Unknown sensor {name.strip()!r}; choose from {', '.join(known)}.")
    return sensor


def _rate(given: float) -> float:
    try:
        rate_hz = float(given)
    except (TypeError, ValueError):
        rate_hz = math.nan
    if not SLOWEST_HZ <= rate_hz <= FASTEST_HZ:
        raise EpicError(f"The sampling rate must be from {SLOWEST_HZ:g} to {FASTEST_HZ:g} Hz, not {given}.")
    return rate_hz


def _pairs(given: Pairs, option: str, example: str, known: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        given = [f"{name}={value}" for name, value in given.items()]
    pairs: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given or ():
        name, _, value = (part.strip() for part in str(text).partition("="))
        if not name or not value:
            raise EpicError(f"{option} takes a sensor and a value, as in {example}, not {text!r}.")
        sensor = _sensor(name, known)
        if pairs.setdefault(sensor, value) != value:
            raise EpicError(f"{option} gives {sensor} twice: {pairs[sensor]!r} and {value!r}.")
    return tuple(sorted(pairs.items()))
