"""Folds and loose recordings, ready for the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.competition.layout import ANNOTATIONS, PHYSIOLOGY, Fold, FoldId, parse_name
from epic_kit.competition.pairs import Pair, read_pairs
from epic_kit.core.constants import LABEL_STEP_MS
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log
from epic_kit.core.series import Series
from epic_kit.io import cache
from epic_kit.io.clock import regular_times
from epic_kit.io.readers import Read, read_all, recording_reader
from epic_kit.io.recording import Inputs, as_inputs

__all__ = ["FoldData", "Trial", "as_inputs", "load_folds", "load_recordings"]


@dataclass(frozen=True)
class Trial:
    """One subject watching one video. Trials with the same content share their arrays: do not write to them."""

    subject: int
    video: int
    name: str  # "sub_1_vid_2"
    inputs: Series
    time_ms: np.ndarray  # [k] the annotations' times, on the clock of `inputs`
    labels: np.ndarray | None  # [k, 2] valence and arousal, finite; None for a test trial
    recorded_hz: float = 1000.0  # the physiology file's own rate,
    recorded_steps: int = 0  # its length at that rate,
    recorded_start_ms: float = 0.0  # and its first time


@dataclass(frozen=True)
class FoldData:
    id: FoldId
    train: list[Trial]  # in order of subject and video
    test: list[Trial]
    sensors: tuple[str, ...]
    digests: dict[str, str]  # by path from the scenario's folder on; a template's covers only its times


class _MappedSeries(Series):
    """A series that maps its values when asked for them, since a map holds a file open for as long as it lives."""

    @property
    def values(self) -> np.ndarray:
        stored = self.__dict__["values"]
        return stored() if isinstance(stored, cache.Mapped) else stored

    @values.setter
    def values(self, stored: Any) -> None:
        self.__dict__["values"] = stored

    def __len__(self) -> int:
        return self.__dict__["values"].shape[0]


def load_folds(folds: Sequence[Fold], inputs: Inputs, channels: tuple[str, ...] = ()) -> list[FoldData]:
    """Read the folds through the cache. `channels` are the sensors to use; empty means all that the data has."""
    pairs, faults = read_pairs(folds, recording_reader(inputs, channels))
    if faults:
        more = f"\nThat is the first of {len(faults)} faults; `epic check --data DIR` lists them all."
        raise EpicError(faults[0] + (more if len(faults) > 1 else ""))
    if cut := [pair for pair in pairs if len(pair.time_ms[pair.covered]) < len(pair.time_ms)]:
        log.warning("Left out labels beyond their recording in %d files, first %s", len(cut), cut[0].annotations_path)
    return [_fold_data(fold.id, [pair for pair in pairs if pair.fold == fold.id]) for fold in folds]


def load_recordings(paths: Sequence[Path], inputs: Inputs, channels: tuple[str, ...] = ()) -> list[Trial]:
    """Read physiology files that belong to no fold, as trials to be rated at 20 Hz from their start to their end.

    A file that is not named `sub_<S>_vid_<V>` gets a negative subject of its own.
    """
    reader = recording_reader(inputs, channels)
    results = read_all([(Path(path), reader) for path in paths])
    if faults := [str(result) for result in results if not isinstance(result, Read)]:
        raise EpicError("\n".join(faults))
    reads = [result for result in results if isinstance(result, Read)]
    trials = []
    for place, (path, read) in enumerate(zip(paths, reads, strict=True)):
        time_ms = regular_times(*read.span_ms, 1000 / LABEL_STEP_MS)
        trials.append(_trial(parse_name(path.name) or (-1 - place, 0), path.stem, read, time_ms, None))
    return trials


def _fold_data(fold_id: FoldId, pairs: Sequence[Pair]) -> FoldData:
    trials: dict[str, list[Trial]] = {"train": [], "test": []}
    digests = {}
    for pair in pairs:
        name, covered = pair.annotations_path.stem, pair.covered
        labels = None if pair.split == "test" else pair.annotations.entry.values[covered, 1:]
        trials[pair.split].append(_trial(pair.ids, name, pair.recording, pair.time_ms[covered], labels))
        folder = f"{fold_id.path}/{pair.split}"
        digests[f"{folder}/{PHYSIOLOGY}/{pair.recording_path.name}"] = pair.recording.digest
        digests[f"{folder}/{ANNOTATIONS}/{pair.annotations_path.name}"] = (
            cache.digest(pair.time_ms.tobytes()) if pair.split == "test" else pair.annotations.digest
        )
    sensors = tuple(pairs[0].recording.entry.facts["sensors"])
    return FoldData(fold_id, trials["train"], trials["test"], sensors, digests)


def _trial(ids: tuple[int, int], name: str, recording: Read, time_ms: np.ndarray, labels: np.ndarray | None) -> Trial:
    facts = recording.entry.facts
    return Trial(
        *ids,
        name=name,
        inputs=_series(recording.entry),
        time_ms=time_ms,
        labels=labels,
        recorded_hz=facts["recorded_hz"],
        recorded_steps=facts["recorded_steps"],
        recorded_start_ms=facts["recorded_start_ms"],
    )


def _series(entry: cache.Entry) -> Series:
    kind = _MappedSeries if isinstance(entry.values, cache.Mapped) else Series
    return kind(entry.facts["start_ms"], entry.facts["rate_hz"], tuple(entry.facts["names"]), entry.values)
