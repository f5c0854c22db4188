"""Matching a submission's files to the templates, and reading its predictions."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import FoldId, is_clutter
from epic_kit.competition.submission.archive import RESULTS, Archive, Key, open_archive, template_path
from epic_kit.core.constants import DIMENSIONS
from epic_kit.core.metrics import TIME_TOLERANCE_MS
from epic_kit.io.annotations import off_scale
from epic_kit.io.header import FileFault
from epic_kit.io.options import TIME
from epic_kit.io.table import Table, read_tables

_FOLD = re.compile(r"(scenario_[1-4](?:/fold_(?:0|[1-9][0-9]*))?)/[^/]+/[^/]+/[^/]+$")
LISTED_PER_FOLD = 12  # more missing or unknown files than this in one folder make one fault


@dataclass
class Contents:
    predictions: dict[Key, np.ndarray] = field(default_factory=dict)  # [rows, 2], for each sound file
    unusable: list[str] = field(default_factory=list)  # faults that leave a template without predictions
    irregular: list[str] = field(default_factory=list)  # faults that do not: stray files, a wrong top folder
    off_scale: list[str] = field(default_factory=list)
    not_plain: list[str] = field(default_factory=list)  # files that are sound, but not plain CSV
    hidden: list[str] = field(default_factory=list)  # CSV files that an operating system left under `results`


def read_contents(
    submission: Path, templates: Mapping[Key, np.ndarray], ignore: Callable[[FoldId], bool] = lambda _: False
) -> Contents:
    """Read the predictions for `templates`, a mapping to times. Files of folds to `ignore` are not stray."""
    contents = Contents()
    with open_archive(Path(submission)) as archive:
        keys = {name: key for key, name in _locate(archive, templates, ignore, contents).items()}
        for table in read_tables(_readable(archive, keys, contents), DIMENSIONS):
            if isinstance(table, FileFault):
                contents.unusable.append(str(table))
                continue
            key = keys[table.source]
            faults = _time_faults(table, templates[key])
            faults += table.cell_faults(~np.isfinite(table.values), "but every prediction must be a finite number")
            contents.unusable += map(str, faults)
            contents.off_scale += map(str, off_scale(table))
            if not faults:
                contents.predictions[key] = table.values
            if not table.plain:
                contents.not_plain.append(table.source)
    return contents


def _readable(archive: Archive, names: Iterable[str], contents: Contents) -> Iterator[tuple[bytes, str]]:
    for name in names:
        try:
            yield archive.read(name), name
        except FileFault as fault:
            contents.unusable.append(str(fault))


def _locate(
    archive: Archive, keys: Collection[Key], ignore: Callable[[FoldId], bool], contents: Contents
) -> dict[Key, str]:
    """Each template's file. A mistake in every path is one fault, and the files are still looked at."""
    stored: dict[str, list[str]] = defaultdict(list)
    for name in archive.names:
        path = name.replace("\\", "/")
        if not any(is_clutter(part) and part.strip(".") for part in path.split("/")):
            stored[path].append(name)
        elif path.startswith(f"{RESULTS}/"):
            contents.hidden.append(_printable(path))
    if any(path not in names for path, names in stored.items() if "scenario_" in path):
        contents.irregular.append("The paths in the zip have backslashes; they need forward slashes.")

    top = _top(stored, contents)
    expected = {key: top + template_path(*key).removeprefix(f"{RESULTS}/") for key in keys}
    found = {key: path for key, path in expected.items() if path in stored}
    contents.unusable += _missing(keys, found)
    contents.unusable += [f"{path}: the zip holds it more than once." for path in found.values() if stored[path][1:]]
    folds = {match[1] for path in stored if (match := _FOLD.match(path.removeprefix(top)))}
    ignored = tuple(f"{top}{fold}/" for fold in folds if ignore(FoldId.parse(fold)))
    stray = {path for path in stored if path.startswith(top) and not path.startswith(ignored)} - set(found.values())
    contents.irregular += _stray(stray, [path for key, path in expected.items() if key not in found])
    return {key: stored[path][0] for key, path in found.items()}


def _top(paths: Iterable[str], contents: Contents) -> str:
    """The folder that holds the scenarios."""
    tops = sorted({match[1] for path in paths if (match := re.match(r"((?:.*?/)??)scenario_[1-4]/", path))})
    if not tops or f"{RESULTS}/" in tops:
        return f"{RESULTS}/"
    where = f"under {tops[0]!r}" if tops[0] else "at the top"
    contents.irregular.append(f"The scenarios lie {where}; they belong in a top-level folder {RESULTS}/.")
    if len(tops) > 1:
        contents.unusable.append(f"More than one folder holds scenarios: {', '.join(map(repr, tops))}.")
    return tops[0]


def _missing(keys: Iterable[Key], found: Collection[Key]) -> list[str]:
    """One fault for a whole scenario or for many files of a fold, otherwise one for each file."""
    absent: dict[FoldId, list[str]] = defaultdict(list)
    present = {fold_id.scenario for fold_id, _ in found}
    for fold_id, name in keys:
        if (fold_id, name) not in found:
            absent[fold_id if fold_id.scenario in present else FoldId(fold_id.scenario)].append(name)
    faults = []
    for fold_id, names in absent.items():
        if fold_id.scenario not in present:
            faults.append(
                f"{RESULTS}/{fold_id}: missing, with all its {len(names)} files. To leave it out, give --scenario."
            )
        elif len(names) > LISTED_PER_FOLD:
            faults.append(
                f"{RESULTS}/{fold_id}: {len(names)} files are missing, first {template_path(fold_id, names[0])}."
            )
        else:
            faults += [f"{template_path(fold_id, name)}: missing." for name in names]
    return faults


def _stray(names: Iterable[str], missing: list[str]) -> list[str]:
    folders = defaultdict(list)
    for name in sorted(names):
        folders[name.rpartition("/")[0]].append(name)
    faults = []
    for folder, inside in folders.items():
        if len(inside) <= LISTED_PER_FOLD:
            faults += [f"{_printable(name)}: unknown file; no template has this path." for name in inside]
            continue
        fault = f"{_printable(folder)}: {len(inside)} unknown files; no template has a path like {inside[0]!r}."
        parts = set(inside[0].split("/"))
        alike = (path for path in missing if len(parts - set(path.split("/"))) <= 1)
        meant = next((path for path in alike if path.rpartition("/")[2] in parts), None)
        faults.append(f"{fault} Was {meant} meant?" if meant else fault)
    return faults


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _time_faults(table: Table, time_ms: np.ndarray) -> list[FileFault]:
    if len(table.time_ms) != len(time_ms):
        return [FileFault(table.source, None, f"it has {len(table.time_ms)} rows; the template has {len(time_ms)}.")]
    if not (wrong := np.abs(table.time_ms - time_ms) > TIME_TOLERANCE_MS).any():
        return []
    row = int(wrong.argmax())
    hint = " It seems to be in seconds." if np.allclose(table.time_ms * 1000, time_ms) else ""
    return [table.fault(row, f"{TIME} is {table.time_ms[row]:.12g}; the template has {time_ms[row]:.12g}.{hint}")]
