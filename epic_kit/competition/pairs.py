"""Folds as pairs of a recording and its annotations, with every fault in and between those files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import ANNOTATIONS, PHYSIOLOGY, Fold, FoldId, list_trials
from epic_kit.core.constants import SENSORS
from epic_kit.io.readers import LABELS, TEMPLATE, Read, Reader, read_all

SLACK_MS = 1000  # how far beyond its recording an annotation may lie


@dataclass(frozen=True)
class Pair:
    fold: FoldId
    split: str
    ids: tuple[int, int]
    recording_path: Path
    annotations_path: Path
    recording: Read
    annotations: Read

    @property
    def time_ms(self) -> np.ndarray:
        values = self.annotations.entry.values
        return values if self.split == "test" else values[:, 0]

    @property
    def covered(self) -> slice:
        """The annotations that lie within the recording."""
        start_ms, end_ms = self.recording.span_ms
        return slice(*np.searchsorted(self.time_ms, [start_ms - SLACK_MS, end_ms + SLACK_MS]))


def read_pairs(folds: Sequence[Fold], reader: Reader) -> tuple[list[Pair], list[str]]:
    """The pairs that could be read, in order of fold, split, subject and video; and all the faults."""
    faults: list[str] = []
    places = []
    jobs: list[tuple[Path, Reader]] = []
    for fold in folds:
        for split, folder, annotations_reader in (("train", fold.train, LABELS), ("test", fold.test, TEMPLATE)):
            recordings, annotations = _list_split(folder, faults)
            jobs += [(path, reader) for path in recordings.values()]
            jobs += [(path, annotations_reader) for path in annotations.values()]
            places += [
                (fold.id, split, ids, p, annotations[ids]) for ids, p in recordings.items() if ids in annotations
            ]

    reads: dict[Path, Read] = {}
    for (path, _), result in zip(jobs, read_all(jobs), strict=True):
        if isinstance(result, Read):
            reads[path] = result
        else:
            faults.append(str(result))
    pairs = [
        Pair(fold_id, split, ids, recording, annotations, reads[recording], reads[annotations])
        for fold_id, split, ids, recording, annotations in places
        if recording in reads and annotations in reads
    ]
    return pairs, faults + _unequal_sensors(pairs) + [fault for pair in pairs if (fault := _misaligned(pair))]


def _list_split(folder: Path, faults: list[str]) -> list[dict[tuple[int, int], Path]]:
    listed = {}
    for kind in (PHYSIOLOGY, ANNOTATIONS):
        listed[kind], listing_faults = list_trials(folder / kind)
        faults += listing_faults
    for kind, other in ((PHYSIOLOGY, ANNOTATIONS), (ANNOTATIONS, PHYSIOLOGY)):
        alone = [path for ids, path in listed[kind].items() if listed[other] and ids not in listed[other]]
        faults += [f"{path}: its partner is missing from {folder / other}." for path in alone]
    return list(listed.values())


def _unequal_sensors(pairs: Sequence[Pair]) -> list[str]:
    """Name the files that differ from the majority."""
    sensors = [pair.recording.entry.facts["sensors"] for pair in pairs]
    counts = Counter(name for names in sensors for name in names)
    shared = ",".join(name for name in SENSORS if counts[name] == len(pairs))
    remedy = f" Use --channels {shared} to read only the sensors that all have." if shared else ""
    usual = {name for name, count in counts.items() if 2 * count >= len(pairs)}
    faults = []
    for pair, names in zip(pairs, sensors, strict=True):
        if missing := [name for name in SENSORS if name in usual and name not in names]:
            cause = f"{', '.join(missing)} is missing from the header, though other recordings have it."
            faults.append(f"{pair.recording_path}, line 1: {cause}{remedy}")
        if extra := [name for name in names if name not in usual]:
            cause = f"the header has {', '.join(extra)}, which is missing from most other recordings."
            faults.append(f"{pair.recording_path}, line 1: {cause}{remedy}")
    return faults


def _misaligned(pair: Pair) -> str | None:
    """A template must lie within its recording. Training labels may overhang, unless most of them do."""
    time_ms = pair.time_ms
    if len(time_ms[pair.covered]) >= len(time_ms) * (1 if pair.split == "test" else 0.5):
        return None
    start_ms, end_ms = pair.recording.span_ms
    return (
        f"{pair.annotations_path}: its times run from {time_ms[0]:.12g} to {time_ms[-1]:.12g} ms, but those of "
        f"{pair.recording_path} from {start_ms:.12g} to {end_ms:.12g}. They must share one clock."
    )
