"""`init`: a first study file, from what lies in a folder."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.core.sensors import canonical_sensor, words_of
from epic_kit.io.columns import read_columns
from epic_kit.io.devices.opensignals import is_opensignals
from epic_kit.io.health import listed
from epic_kit.io.names import label_of
from epic_kit.io.recording import files_of, is_recording
from epic_kit.io.sheets import open_sheet
from epic_kit.study.ids import as_id, column_named, in_order
from epic_kit.study.patterns import STIMULUS_WORDS, SUBJECT_WORDS, pattern_of
from epic_kit.study.sources import is_hidden, matches

TABLES = (".csv", ".tsv", ".txt", ".parquet")
TARGET_WORDS = {"valence", "arousal", "dominance", "liking", "pleasure", "stress", "anxiety", "pain", "rating"}
RATINGS_PATH = re.compile("rating|annot|label|questionnaire|self.?report|survey|events", re.IGNORECASE)
USUAL_SCALES = (
    (0, 1),
    (-1, 1),
    (1, 5),
    (1, 7),
    (1, 9),
    (0.5, 9.5),
    (0, 10),
    (-3, 3),
    (-4, 4),
    (-5, 5),
    (0, 100),
    (-100, 100),
)
COLUMNS = {  # the keys that name a column of the ratings, with its usual names. The first needs no key.
    "subject_column": [name + end for name in SUBJECT_WORDS for end in ("", "id", "number")],
    "stimulus_column": [name + end for name in STIMULUS_WORDS[:-1] for end in ("", "id", "name")]
    + ["trialtype", "trial"],
    "start_column": [name + end for name in ("start", "onset", "begin") for end in ("", "time")],
    "end_column": [name + end for name in ("end", "offset", "stop") for end in ("", "time")],
}
KNOWN = (*sorted(TARGET_WORDS), *(name for names in COLUMNS.values() for name in names))  # what marks a header


@dataclass(frozen=True)
class _File:
    path: Path
    name: str  # from the folder on
    header: tuple[str, ...] | None  # None for a device's own format

    @property
    def has_sensors(self) -> bool:
        names = (name for cell in self.header or () for name in (cell, *words_of(cell)))
        return self.header is None or any(canonical_sensor(name) in SENSORS for name in names)

    @property
    def has_targets(self) -> bool:
        return any(TARGET_WORDS & set(words_of(cell)) for cell in self.header or ())


def init(folder: Path | str = ".", out: Path | str | None = None, *, force: bool = False) -> Path:
    """Draft a study file for the recordings and ratings in `folder`, and return its path."""
    folder = Path(folder)
    if not folder.is_dir():
        raise EpicError(f"{folder} is not a folder. Name the folder that holds the recordings and the ratings.")
    path, found = Path(out or folder / "study.toml"), list(_files(folder, folder))
    inputs = [part for file in found for part in (files_of(file.path) if file.header is None else [file.path])]
    require_writable(path, inputs, force)
    text = _draft(folder, found, Path(os.path.relpath(folder.resolve(), path.parent.resolve())))
    with output(path, inputs, force) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return path


def _files(root: Path, folder: Path) -> Iterator[_File]:
    """The tables and the devices' exports below a folder, but not those of a run."""
    for path in (folder / name for name in in_order(os.listdir(folder)) if not is_hidden(name)):  # noqa: PTH208
        name = path.relative_to(root).as_posix()
        if path.is_file() and path.suffix.lower() in TABLES and not is_opensignals(path):
            try:
                labels = open_sheet(path, name, KNOWN).labels
            except EpicError:
                labels = ()
            yield _File(path, name, tuple(label.name for label in labels))
        elif is_recording(path):
            yield _File(path, name, None)
        elif path.is_dir() and not (path / "run.json").exists() and path.resolve() not in path.absolute().parents:
            yield from _files(root, path)


def _family(files: Sequence[_File]) -> list[_File]:
    """The most files that are of one kind and lie equally deep; of equally many, the largest."""
    families = defaultdict(list)
    for file in files:
        families[file.name.count("/"), file.path.suffix if file.path.is_file() else ""].append(file)
    return max(families.values(), key=lambda own: (len(own), own[0].path.stat().st_size), default=[])


def _draft(folder: Path, found: Sequence[_File], base: Path) -> str:
    named = {file for file in found if file.header and RATINGS_PATH.search(file.name)}
    recordings = _family([file for file in found if file.has_sensors and file not in named])
    recordings = recordings or _family([file for file in found if file.has_sensors])
    recordings = recordings or _family([file for file in found if not file.has_targets and file not in named])
    if not recordings:
        raise EpicError(f"Found no recordings in {folder}. `epic features --help` names the formats that can be read.")
    taken = set(recordings)
    tables = [file for file in found if file.header and file not in taken]
    choices = (
        [file for file in tables if file.has_targets and not file.has_sensors],
        [file for file in tables + recordings if file.has_targets],
        [file for file in tables if file in named],
        [file for file in tables if not file.has_sensors],
    )
    ratings = _family(next((choice for choice in choices if choice), []))

    columns = _id_columns(ratings, recordings)
    subjects, stimuli = (_ids(ratings, columns.get(key)) for key in ("subject_column", "stimulus_column"))
    pattern = pattern_of([file.name for file in recordings], subjects, stimuli)
    fitting = matches(folder, pattern, [], subjects)
    lines = [
        "# Drafted by `epic init`. Paths are relative to this file.",
        _line("recordings", (base / pattern).as_posix()),
    ]
    if "{subject}" not in pattern:
        lines.append("# Put {subject} where this path has the subject's id.")
    covered = {source.content for source in fitting} | {file.path for file in ratings}
    if others := [file.name for file in found if file.has_sensors and file.path not in covered]:
        lines.append(
            f"# To read these too, make that a list of paths: {json.dumps(listed(others), ensure_ascii=False)}"
        )
    if not ratings:
        lines.append('ratings = "ratings.csv"  # No ratings were found. Name their table here.')
    else:
        subjects, stimuli = ({getattr(source, kind) or "" for source in fitting} for kind in ("subject", "stimulus"))
        rated = pattern if ratings[0] in taken else pattern_of([file.name for file in ratings], subjects, stimuli)
        lines.append(_line("ratings", (base / rated).as_posix()))
        for key, column in columns.items():
            in_paths = "{" + key.removesuffix("_column") + "}" in rated
            if not in_paths and column.casefold() != COLUMNS[key][0]:
                lines.append(_line(key, column))
    lines += [
        '# skip_stimuli = ["baseline"]',
        '# time_unit = "s"  # if `epic check` asks for it',
        '# ready_tracks = ["pupil_mm"]  # columns of the recordings that are features already',
        "",
        "[targets]  # Each scale is a guess. Correct it, since its middle counts as neutral.",
        *(_targets(ratings, list(columns.values())) or ["# arousal = [1, 9]"]),
        "",
        "[sensors]  # only where a column's name does not say",
        '# gsr = "Channel 3"',
    ]
    return "\n".join(lines) + "\n"


def _line(key: str, value: object) -> str:
    """JSON's strings and lists of numbers are TOML's too."""
    key = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _id_columns(ratings: Sequence[_File], recordings: Sequence[_File]) -> dict[str, str]:
    """The columns for the keys in COLUMNS, without the units in their names."""
    header = [label_of(cell).meaning for file in ratings[:1] for cell in file.header or ()]
    columns = {key: column_named(header, names) for key, names in COLUMNS.items()}
    if cutting := column_named(recordings[0].header or (), COLUMNS["stimulus_column"]):
        columns["stimulus_column"] = (
            cutting if columns["stimulus_column"] in (None, "stimulus") else columns["stimulus_column"]
        )
    return {key: column for key, column in columns.items() if column}


def _ids(ratings: Sequence[_File], column: str | None) -> set[str]:
    ids = set()
    for file in ratings if column else ():
        with suppress(EpicError):
            for cells in read_columns(file.path, texts=[column or ""]).texts.values():
                ids |= {as_id(cell) for cell in np.unique(cells) if cell}
    return ids


def _targets(ratings: Sequence[_File], taken: Sequence[str]) -> list[str]:
    """A line for each column of numbers. If some have a usual name of a rating, the others are commented out."""
    header = [cell for file in ratings[:1] for cell in file.header or ()]
    clocks = {"time", "timestamp", "jstime", "daqtime", "duration", "unnamed", "index", "row"}
    names = [
        cell
        for cell in header
        if words_of(cell) and not clocks & set(words_of(cell)) and not any(cell.startswith(each) for each in taken)
        if canonical_sensor(words_of(cell)[0]) not in SENSORS
    ]
    usual = [name for name in names if TARGET_WORDS & set(words_of(name))]
    lines = []
    for name in names:
        parts = []
        for file in ratings:
            with suppress(EpicError):  # a column of text
                parts += [own[np.isfinite(own)] for own in read_columns(file.path, numbers=[name]).numbers.values()]
        if len(values := np.concatenate([[], *parts])):
            lowest, highest = float(values.min()), float(values.max())
            fitting = (scale for scale in USUAL_SCALES if scale[0] <= lowest and highest <= scale[1])
            scale = next(fitting, (int(np.floor(lowest)), int(np.ceil(highest))))
            mark = "# " if usual and name not in usual else ""
            lines.append(f"{mark}{_line(name, scale)}  # the ratings run from {lowest:g} to {highest:g}")
    return lines
