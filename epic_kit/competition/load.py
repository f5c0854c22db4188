"""The official folds as trials, with every fault in and between their files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import ANNOTATIONS, PHYSIOLOGY, SPLITS, Fold, FoldId, list_trials
from epic_kit.core.constants import DIMENSIONS, SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.progress import log
from epic_kit.io import cache
from epic_kit.io.annotations import template_times, training_labels
from epic_kit.io.health import Health, leaks, unit_faults
from epic_kit.io.inputs import Loaded, RecordedTrial, loaded, recording_reader
from epic_kit.io.options import ReadOptions
from epic_kit.io.readers import Read, Reader, as_fault, read_all
from epic_kit.io.recording import Inputs
from epic_kit.io.table import Table, read_tables
from epic_kit.signals.extractor import Extractor

SLACK_MS = 1000  # how far beyond its recording an annotation may lie

Listing = dict[tuple[int, int], Path]  # by subject and video


@dataclass(frozen=True)
class FoldData:
    """Each trial's `about` has its recording's rate, length and start."""

    id: FoldId
    train: list[RecordedTrial]  # in order of subject and video; their labels lie on a 50 ms grid
    test: list[RecordedTrial]
    sensors: tuple[str, ...]
    digests: dict[str, str]  # by path from the scenario's folder on; a template's covers only its times

    @property
    def gaps(self) -> dict[str, dict[str, float]]:
        """Each sensor's share of gaps, by split and trial, as in "train/sub_1_vid_2"."""
        splits = zip(SPLITS, (self.train, self.test), strict=True)
        return {f"{split}/{trial.name}": trial.about.gaps for split, trials in splits for trial in trials}


@dataclass
class Reading:
    """The trials that could be read, and what is wrong with the rest."""

    folds: list[FoldData] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    overhanging: list[Path] = field(default_factory=list)  # files of labels that reach beyond their recording

    @property
    def trials(self) -> list[RecordedTrial]:
        return [trial for fold in self.folds for trial in fold.train + fold.test]

    @property
    def health(self) -> Health:
        return Health.of({trial.about.source: trial.about.gaps for trial in self.trials})


def load_folds(
    folds: Sequence[Fold], inputs: Inputs, channels: Sequence[str] = (), extractors: Sequence[Extractor] = ()
) -> list[FoldData]:
    """Read the folds through the cache. `channels` are the sensors to use; empty means all that the data has."""
    reading = read_folds(folds, inputs, channels, extractors)
    if faults := reading.faults:
        more = f"\nThat is the first of {len(faults)} faults; `epic check --data DIR` lists them all."
        raise EpicError(faults[0] + (more if len(faults) > 1 else ""))
    if cut := reading.overhanging:
        log.warning("Left out labels beyond their recording in %d files, first %s", len(cut), cut[0])
    reading.health.log()
    return reading.folds


def read_folds(
    folds: Sequence[Fold], inputs: Inputs, channels: Sequence[str] = (), extractors: Sequence[Extractor] = ()
) -> Reading:
    reading = Reading()
    columns = [name for extractor in extractors for name in getattr(extractor, "sensors", ()) if name not in SENSORS]
    options = replace(ReadOptions.of(channels=channels, time_unit="ms", columns=columns), alone=False)
    reader = recording_reader(inputs, options, extractors)
    listed: dict[tuple[FoldId, str], list[Listing]] = {}
    files: list[tuple[Path, Reader]] = []
    for fold in folds:
        for split, folder, annotations_reader in (("train", fold.train, LABELS), ("test", fold.test, TEMPLATE)):
            listed[fold.id, split] = recordings, annotations = _list_split(folder, reading.faults)
            files += [(path, reader) for path in recordings.values()]
            files += [(path, annotations_reader) for path in annotations.values()]
    results = dict(zip((path for path, _ in files), read_all(files), strict=True))
    reads = {path: result for path, result in results.items() if isinstance(result, Read)}
    reading.faults += [str(result) for result in results.values() if not isinstance(result, Read)]
    for fold in folds:
        reading.folds.append(_fold_data(fold.id, {split: listed[fold.id, split] for split in SPLITS}, reads, reading))
    reading.faults += _unequal_sensors(reading.trials) + _other_units(reading.folds) + _leaks(reading.folds)
    return reading


def _parse(paths: list[Path], columns: Sequence[str], rows: Callable[[Table], np.ndarray]) -> Iterator:
    try:
        contents = [(path.read_bytes(), str(path)) for path in paths]
    except OSError as error:  # find the file that it is
        for path in paths:
            yield from _parse([path], columns, rows) if len(paths) > 1 else [as_fault(error, path)]
        return
    for path, table in zip(paths, read_tables(contents, columns), strict=True):
        try:
            yield table if isinstance(table, EpicError) else cache.Entry({}, {"rows": rows(table)})
        except EpicError as error:
            yield as_fault(error, path)


# Their rows hold the time, and for labels also valence and arousal.
LABELS = Reader("labels", partial(_parse, columns=DIMENSIONS, rows=lambda t: np.column_stack(training_labels(t))))
TEMPLATE = Reader("times", partial(_parse, columns=(), rows=lambda table: template_times(table)[:, None]))


def _list_split(folder: Path, faults: list[str]) -> list[Listing]:
    listed = {}
    for kind in (PHYSIOLOGY, ANNOTATIONS):
        listed[kind], listing_faults = list_trials(folder / kind)
        faults += listing_faults
    for kind, other in ((PHYSIOLOGY, ANNOTATIONS), (ANNOTATIONS, PHYSIOLOGY)):
        alone = [path for ids, path in listed[kind].items() if listed[other] and ids not in listed[other]]
        faults += [f"{path}: its partner is missing from {folder / other}." for path in alone]
    return list(listed.values())


def _fold_data(
    fold_id: FoldId, listed: dict[str, list[Listing]], reads: dict[Path, Read], reading: Reading
) -> FoldData:
    trials: dict[str, list[RecordedTrial]] = {split: [] for split in SPLITS}
    digests = {}
    for split, (recordings, annotations) in listed.items():
        folder = f"{fold_id.path}/{split}"
        for ids, path in recordings.items():
            if path not in reads or annotations.get(ids) not in reads:
                continue
            read = reads[annotations[ids]]
            rows = read.entry.arrays["rows"]
            if trial := _trial(ids, loaded(reads[path], str(path)), annotations[ids], rows, reading):
                trials[split].append(trial)
            digests[f"{folder}/{PHYSIOLOGY}/{path.name}"] = reads[path].digest
            own = digest(rows.tobytes()) if split == "test" else read.digest
            digests[f"{folder}/{ANNOTATIONS}/{annotations[ids].name}"] = own
    found = trials["train"] + trials["test"]
    sensors = tuple(name for name in SENSORS if found and name in found[0].about.sensors)
    return FoldData(fold_id, trials["train"], trials["test"], sensors, digests)


def _trial(
    ids: tuple[int, int], recording: Loaded, path: Path, rows: np.ndarray, reading: Reading
) -> RecordedTrial | None:
    """A template must lie within its recording. Training labels may overhang, unless most of them do."""
    about, labelled = recording.about, rows.shape[1] > 1
    covered = rows[slice(*rows[:, 0].searchsorted([about.start_ms - SLACK_MS, about.end_ms + SLACK_MS]))]
    if len(covered) < len(rows) * (0.5 if labelled else 1):
        reading.faults.append(
            f"{path}: its times run from {rows[0, 0]:.12g} to {rows[-1, 0]:.12g} ms, but those of {about.source} "
            f"from {about.start_ms:.12g} to {about.end_ms:.12g}. They must share one clock."
        )
        return None
    if len(covered) < len(rows):
        reading.overhanging.append(path)
    labels = covered[:, 1:] if labelled else None
    return RecordedTrial(str(ids[0]), str(ids[1]), path.stem, recording.inputs, covered[:, 0], labels, about=about)


def _unequal_sensors(trials: Sequence[RecordedTrial]) -> list[str]:
    """Name the files that differ from the majority."""
    counts = Counter(name for trial in trials for name in trial.about.sensors)
    shared = ",".join(name for name in SENSORS if counts[name] == len(trials))
    remedy = f" Use --channels {shared} to read only the sensors that all have." if shared else ""
    usual = {name for name, count in counts.items() if 2 * count >= len(trials)}
    faults = []
    for about in (trial.about for trial in trials):
        if missing := [name for name in SENSORS if name in usual and name not in about.rates_hz]:
            cause = f"{', '.join(missing)} is missing from the header, though other recordings have it."
            faults.append(f"{about.source}, line 1: {cause}{remedy}")
        if extra := [name for name in about.sensors if name not in usual]:
            cause = f"the header has {', '.join(extra)}, which is missing from most other recordings."
            faults.append(f"{about.source}, line 1: {cause}{remedy}")
    return faults


def _other_units(folds: Sequence[FoldData]) -> list[str]:
    splits = [
        (f"{fold.id}/{split}", trial)
        for fold in folds
        for split, trials in zip(SPLITS, (fold.train, fold.test), strict=True)
        for trial in trials
    ]
    return unit_faults(
        ((split, trial.about) for split, trial in splits),
        ((f"subject {trial.subject} in {split}", trial.about) for split, trial in splits),
    )


def _leaks(folds: Sequence[FoldData]) -> list[str]:
    return [
        f"{tested.about.source}: this test recording also lies in the training set, in {trained.about.source}. A model "
        "would be scored on what it has learned. Remove one of the two."
        for fold in folds
        for tested, trained in leaks(fold.train, fold.test)
    ]
