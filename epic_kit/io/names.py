"""Which column or channel is which, from its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.sensors import canonical_sensor, words_of
from epic_kit.io.options import TIME, ReadOptions, time_unit_of

_TIMES = re.compile(
    r"(daq|js|date|unix|utc|local|epoch|elapsed|relative|sample|system|lsl|device)*times?(stamps?)?(unix|utc|local|epoch|elapsed)*"
)
_LESSER_TIMES = re.compile(r"t|ts|elapsed|unix|utc|date|ms|m?secs?|(milli|micro)?seconds|millis|micros")
_BRACKETED_UNIT = re.compile(r"(.+?)[\s_]*[(\[{](.*)[)\]}]")
_UNIT = (
    r"(?i:(?:[nuµμmk]|nano|micro|milli|kilo|mega?)?(?:s|v|volts?|siemens|mhos?|ohms?|Ω|secs?|seconds?)|millis|min|minutes"
    r"|(?:[°º]|deg(?:rees?)?[\s_]?)?(?:[cfk]|celsius|fahrenheit|kelvin))"
)
_TRAILING_UNIT = re.compile(rf"(.+?)(?:[\s_./,:-]+(?:in[\s_])?|(?<=[a-z])(?=[A-Z]))({_UNIT})\.?")
_UNIT_CELL = re.compile(rf"{_UNIT}|[(\[{{].*|(?i:a\.?\s?u\.?|arb.*|counts?|adc|raw|%|bpm|hz|mm|no_units|.*hh:mm.*)")
# Words beside a sensor's name that leave it that sensor. Others, as in `ECG_Rate` or `Room temp`, may not.
_HARMLESS = re.compile(
    r"raw|clean(ed)?|filt(ered)?|signal|data|values?|sensor|ch|channel|lead|skin|resistance|conductance|emg|left|right"
    r"|cal(ibrated)?|finger|wrist|hand|palm|ear|chest|thorax|thoracic|abdomen|abdominal|belt|effort|green|red|ir|infrared"
    r"|i{1,3}|[a-z]?\d+"
    r"|ers|da|bn|ppged|rspec|[xyr]"  # BIOPAC's amplifiers
)
_NUMBERING = re.compile(r"\d+|left|right")
# Shimmer puts the device's name before each channel's, and CAL after it. Its bare temperature is the air's.
_SHIMMER = {
    r"timestamp(sync)?(_(formatted)?unix)?": "timestamp",
    r"gsr(_skin_?conductance)?": "gsr",
    r"gsr_skin_?resistance": "gsr resistance",
    r"ppg(_a\d+)?": "bvp",
    r"ecg_resp(_\d+bit)?": "rsp",
    r"ecg_(ll|la|vx)[-_](ra|la|rl)(_\d+bit)?": "ecg",
    r"skin_temp(erature)?": "skt",
}


@dataclass(frozen=True)
class Label:
    """What a file says about a column or a channel."""

    name: str  # as written
    meaning: str  # the name without its unit, or what the format's own term stands for
    unit: str = ""


@lru_cache(4096)
def label_of(name: str, unit: str = "") -> Label:
    """`unit` is one that the file states elsewhere than in the name, as in `EDA [µS]` or `time_s`."""
    meaning = name = name.strip()
    if name.lower().endswith("_cal"):
        meaning = next((to for term, to in _SHIMMER.items() if re.search(f"(^|_){term}_cal$", name.lower())), "")
    elif len(name) < 200 and (match := _BRACKETED_UNIT.fullmatch(name) or _TRAILING_UNIT.fullmatch(name)):
        meaning, unit = match[1], unit.strip() or match[2]
    elif time_unit_of(name):
        unit = name
    unit = unit.strip().strip("()[]{}").strip()
    return Label(name, meaning, "" if unit.lower() in ("-", "--", "?", "na", "n/a", "none") else unit)


def quote(text: str, limit: int = 40) -> str:
    """A piece of a user's file, made safe to print."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(labels: Sequence[Label], limit: int = 24) -> str:
    names = [quote(label.name, 60) for label in labels if label.name]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if names[limit:] else "")


def is_known(cell: str, asked: Sequence[str]) -> bool:
    """Whether a cell names a time, a sensor or a column that is asked for, and so may be part of a header."""
    label = label_of(cell)
    return bool(
        _time_rank(label) > 1
        or any(rank > 1 for rank in _ranks(label.meaning).values())
        or any(_matches(label, name) for name in asked)
    )


def is_unit(cell: str) -> bool:
    return bool(_UNIT_CELL.fullmatch(cell.strip()))


def named(labels: Sequence[Label], name: str) -> int | None:
    """The place of the column with this name, whatever its case, punctuation and unit, or of `column 3`."""
    matches = [_matches(label, name) for label in labels]
    if best := max(matches, default=0):
        return _only(labels, [place for place, match in enumerate(matches) if match == best], name, "Rename one.")
    number = re.fullmatch(r"(?:column|channel)[ _]?([0-9]{1,6})", name.lower())
    return int(number[1]) - 1 if number and 0 < int(number[1]) <= len(labels) else None


def time_place(labels: Sequence[Label]) -> int | None:
    ranks = [_time_rank(label) for label in labels]
    places = [place for place, rank in enumerate(ranks) if rank and rank == max(ranks)]
    return _only(labels, places, TIME) if places else None


@lru_cache(64)
def choose(labels: tuple[Label, ...], options: ReadOptions) -> dict[str, int]:
    """The place of each sensor and further column to read. Calls share the result: do not change it."""
    given = dict(options.sensors)
    claimed = {name: named(labels, given.get(name, name)) for name in (*given, *options.columns)}
    taken = {*claimed.values(), named(labels, options.stimulus_column) if options.stimulus_column else None}
    places = {}
    for name in (*(options.channels or SENSORS), *options.columns):
        place = claimed[name] if name in claimed else _sensor_place(labels, name, taken)
        if place is not None:
            places[name] = place
        elif options.require and (name in claimed or options.channels):
            raise _absent(labels, quote(given[name]) if name in given else name, name)
    if not places:
        wanted = options.channels or SENSORS
        raise _absent(labels, " or ".join(wanted), wanted[0])
    return places


def _absent(labels: Sequence[Label], what: str, sensor: str) -> EpicError:
    advice = f" If one of them is {sensor}, name it with --sensor {sensor}=NAME." if sensor in SENSORS else ""
    return EpicError(f"no {what} column; it has {listed(labels)}.{advice}")


def _sensor_place(labels: Sequence[Label], sensor: str, taken: set[int | None]) -> int | None:
    ranks = {place: _ranks(label.meaning).get(sensor, 0) for place, label in enumerate(labels) if place not in taken}
    best = max(ranks.values(), default=0)
    if best < 2:
        return None
    # A sensor's bare name wins over `gsr_filtered`, but not over `gsr 2`. Without one, every mention is a rival.
    return _only(labels, [place for place, rank in ranks.items() if rank >= (3 if best == 4 else 1)], sensor)


@lru_cache(4096)
def _ranks(meaning: str) -> dict[str, int]:
    """How a name mentions each sensor: 4 alone, 3 with a number or side, 2 with harmless words, 1 with others."""
    whole = "".join(words_of(meaning))
    if (sensor := canonical_sensor(whole)) in SENSORS:
        return {sensor: 4}
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Za-z]{3})(?=\d{1,2}\b)|(?<=[A-Z]{2})100[A-Z]\b", " ", meaning)
    words, ranks = words_of(spaced)[:12], dict[str, int]()
    for first in range(len(words)):
        for stop in range(first + 1, min(first + 3, len(words)) + 1):
            if (sensor := canonical_sensor("".join(words[first:stop]))) in SENSORS:
                rest = [word for word in words[:first] + words[stop:] if canonical_sensor(word) != sensor]
                rank = 3 if all(map(_NUMBERING.fullmatch, rest)) else 2 if all(map(_HARMLESS.fullmatch, rest)) else 1
                ranks[sensor] = max(rank, ranks.get(sensor, 0))
    return ranks


@lru_cache(4096)
def _time_rank(label: Label) -> int:
    word = "".join(words_of(label.meaning))
    return 3 if word == TIME else 2 if _TIMES.fullmatch(word) else 1 if _LESSER_TIMES.fullmatch(word) else 0


def _matches(label: Label, name: str) -> int:
    """3 as written, 2 but for case and punctuation, 1 but for the unit as well."""
    if label.name == name.strip():
        return 3
    word = "".join(words_of(name))
    return 0 if not word else 2 if "".join(words_of(label.name)) == word else "".join(words_of(label.meaning)) == word


def _only(labels: Sequence[Label], places: list[int], what: str, advice: str = "") -> int:
    if len(places) == 1:
        return places[0]
    rivals = [labels[place] for place in places]
    example = quote(rivals[-1].name, 60) if len({label.name for label in rivals}) > 1 else f"'column {places[0] + 1}'"
    advice = advice or f"Say which with --sensor, as in --sensor {what}={example}."
    raise EpicError(f"more than one column could be {what}: {listed(rivals)}. {advice}")
