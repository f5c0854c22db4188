"""What a study file says, checked."""

import difflib
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.sensors import canonical_sensor
from epic_kit.io.options import ReadOptions
from epic_kit.study.ids import as_id

RESERVED = ("time", "subject", "stimulus", "task")  # the other columns of a table of predictions

Id = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, list | dict) else as_id(value))]
Paths = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Definition(BaseModel):
    """A field's description is what a message says that it must be."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    recordings: Paths = Field((), description='a path such as "recordings/{subject}.csv"')
    ratings: Paths = Field((), description='a path such as "ratings.csv" or "ratings/{subject}.csv"')
    targets: dict[str, tuple[float, float]] = Field(
        {}, description="a table of names, each with its scale's lowest and highest value, as in arousal = [1, 9]"
    )
    subject_column: str | None = Field(None, description="the name of a column")
    stimulus_column: str | None = Field(None, description="the name of a column")
    start_column: str = Field("start", description="the name of a column")
    end_column: str = Field("end", description="the name of a column")
    duration_column: str = Field("duration", description="the name of a column")
    ratings_time_column: str = Field("time", description="the name of a column")
    skip_subjects: tuple[Id, ...] = Field((), description='a list of ids, such as ["P01"]')
    skip_stimuli: tuple[Id, ...] = Field((), description='a list of ids, such as [10, "rest"]')
    time_unit: str | None = Field(None, description='a unit such as "ms" or "s"')
    ratings_time_unit: str | None = Field(None, description='a unit such as "ms" or "s"')
    ratings_from: Literal["trial", "recording"] | None = Field(None, description='"trial" or "recording"')
    ratings_shift_s: float = Field(0, description="a number of seconds")
    rate_hz: float | None = Field(None, description="a number")
    decimal: Literal["point", "comma"] | None = Field(None, description='"point" or "comma"')
    ready_tracks: tuple[str, ...] = Field((), description='a list of columns, such as ["pupil_mm"]')
    sensors: dict[str, str] = Field({}, description='a table of sensors and their columns, as in gsr = "Channel 3"')
    units: dict[str, str] = Field({}, description='a table of sensors and their units, as in gsr = "kohm"')

    @property
    def subject_columns(self) -> tuple[str, ...]:
        """The names that a table's column of subjects may have; the first that is there counts."""
        return tuple(dict.fromkeys([self.subject_column or "subject", "subject"]))

    @property
    def stimulus_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.stimulus_column or "stimulus", "stimulus"]))

    def skips(self, subject: str | None, stimulus: str | None) -> bool:
        return subject in self.skip_subjects or stimulus in self.skip_stimuli

    def options(self, channels: Sequence[str] = (), columns: Sequence[str] = ()) -> ReadOptions:
        """How to read the study's recordings, each of which may lack any sensor."""
        return ReadOptions.of(
            channels=channels if isinstance(channels, str) else [c for c in channels if c not in self.ready_tracks],
            require=False,
            sensors=self.sensors,
            units=self.units,
            rate_hz=self.rate_hz,
            time_unit=self.time_unit,
            decimal=self.decimal,
            columns=(*self.ready_tracks, *columns),
            stimulus_column=self.stimulus_columns[0],
        )


def read_definition(path: Path) -> Definition:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise EpicError(
            f"Cannot read the study file {path}: {error.strerror}. `epic init FOLDER` drafts one."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EpicError(f"{path} is not TOML in UTF-8: {error}. Put text in quotes, and / in paths.") from None
    return definition_of(given, str(path), on_disk=True)


def definition_of(given: Mapping[str, Any], source: str, *, on_disk: bool) -> Definition:
    """Check the keys and values, and tell all that is wrong with them at once."""
    try:
        definition = Definition(**given)
    except ValidationError as error:
        faults = list(dict.fromkeys(_plain([str(part) for part in each["loc"]]) for each in error.errors()))
    else:
        faults = (
            _target_faults(definition) + _reading_faults(definition) + (_path_faults(definition) if on_disk else [])
        )
    if faults:
        raise EpicError("\n".join(f"{source}: {fault}" for fault in faults))
    return definition


def in_keys(message: str) -> str:
    """A reader's message, with the study's keys in place of the options of `epic features`."""
    message = re.sub(r"--(sensor|unit) (\w+)=(\"[^\"]*\"|'[^']*'|\w+)", _as_table_entry, message)
    message = re.sub(r"--time-unit (n?s|us|ms|min)\b", r'time_unit = "\1"', message)
    message = re.sub(r"--decimal (point|comma)", r'decimal = "\1"', message)
    message = re.sub(r"--rate ([0-9]+|HZ)", r"rate_hz = \1", message)
    keys = {"--time-unit": "time_unit", "--rate": "rate_hz", "--sensor": "[sensors]", "--unit": "[units]"}
    return re.sub(rf"(?<![\w-])({'|'.join(keys)})\b", lambda option: keys[option[0]], message)


def _as_table_entry(option: re.Match[str]) -> str:
    table, sensor, value = option.groups()
    return '{} = "{}" under [{}s]'.format(sensor, value.strip("\"'"), table)


def _plain(place: list[str]) -> str:
    """Pydantic's complaint about a key, or about a key in a table, in the file's own terms."""
    key, fields = place[0], Definition.model_fields
    if key not in fields:
        close = difflib.get_close_matches(key, fields, 1)
        return f"unknown key {key}. " + (f"Is it {close[0]}?" if close else f"The keys are {', '.join(fields)}.")
    if place[1:] and place[1] in fields:
        return f"{place[1]} stands below [{key}], and so counts as a part of it. Move it above the first table."
    if key == "targets" and place[1:]:
        return f"the target {place[1]} needs the lowest and the highest value of its scale, as in [1, 9]."
    return f"{key} must be {fields[key].description}."


def _target_faults(definition: Definition) -> list[str]:
    faults = [] if definition.targets else ["no targets. Under [targets], give each its scale, as in arousal = [1, 9]."]
    for name, (lowest, highest) in definition.targets.items():
        if name in Definition.model_fields:
            faults.append(_plain(["targets", name]))
        elif not 0 < highest - lowest < math.inf:
            faults.append(f"the scale of {name} must rise, but runs from {lowest:g} to {highest:g}.")
        elif name.lower() in (*RESERVED, "", definition.subject_column, definition.stimulus_column):
            faults.append(f"a target cannot be named {name!r}.")
    return faults


def _reading_faults(definition: Definition) -> list[str]:
    places = [[table, key] for table in ("sensors", "units") for key in getattr(definition, table)]
    if misplaced := [place for place in places if place[1] in Definition.model_fields]:
        return [_plain(place) for place in misplaced]
    faults = []
    for name in definition.ready_tracks:
        if name.casefold() in map(str.casefold, definition.targets):
            faults.append(f"{name} is both a target and one of the ready_tracks, which would give away the answer.")
        elif canonical_sensor(name) in SENSORS or name.lower() in RESERVED:
            faults.append(f"{name} cannot be one of the ready_tracks, since a sensor or the time has that name.")
    try:
        definition.options()
        ReadOptions.of(time_unit=definition.ratings_time_unit)
    except EpicError as error:
        faults.append(in_keys(str(error)))
    return faults


def _path_faults(definition: Definition) -> list[str]:
    faults = []
    for key in ("recordings", "ratings"):
        if not (patterns := getattr(definition, key)) or not all(patterns):
            faults.append(f"{key} is missing. It must be {Definition.model_fields[key].description}.")
        elif unknown := set(re.findall(r"\{[^}]*\}", " ".join(patterns))) - {"{subject}", "{stimulus}"}:
            faults.append(f"{key} holds {min(unknown)}, but a path may hold only {{subject}}, {{stimulus}} and *.")
        elif key == "recordings" and not all("{subject}" in pattern for pattern in patterns):
            faults.append(
                "recordings must hold {subject} where the path has the subject's id. If one table holds everyone, "
                "split it by subject, or give it to Study.from_frames in Python."
            )
    return faults
