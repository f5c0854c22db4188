"""Finding a test recording in the training set, under any name, in any dialect, or cut from a longer one.

A mark is the hash of a few seconds of one sensor. The samples themselves decide where marks begin, about once a
second, so two copies have the same marks wherever they were cut.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.series import Recording, Signal

MARK_SAMPLES = 24
MARK_HZ = 10  # a faster sensor is thinned to this, so that a mark spans enough time to vary
FEWEST_STEPS = 7  # different steps between a mark's samples; with fewer, two recordings could agree by chance
FEWEST_MARKS = 3  # of one sensor, that two recordings must share,
SHARED_PART = 0.25  # and their part of the shorter one's marks

_WEIGHTS = np.random.RandomState(0).randint(0, 2**63, MARK_SAMPLES, np.uint64) | np.uint64(1)
_MIXER = np.uint32(0x9E3779B1)


@dataclass(frozen=True)
class Marks:
    names: tuple[str, ...]  # the recording's sensors and other columns
    hashes: np.ndarray  # [marks] uint64
    places: np.ndarray  # [marks, 3] the index into `names`, and the first and last time in ms

    def between(self, from_ms: float, to_ms: float) -> "Marks":
        inside = (self.places[:, 1] >= from_ms) & (self.places[:, 2] <= to_ms)
        return Marks(self.names, self.hashes[inside], self.places[inside])

    def counts(self) -> Counter[str]:
        return Counter(self.names[int(index)] for index in self.places[:, 0].tolist())


def marks_of(recording: Recording) -> Marks:
    hashes, places = [np.zeros(0, np.uint64)], [np.zeros((0, 3))]
    for index, stretches in enumerate(recording.signals.values()):
        for signal in stretches:
            found, span_ms = _marks(signal)
            hashes.append(found)
            places.append(np.column_stack([np.full(len(found), index), span_ms]))
    unique, first, counts = np.unique(np.concatenate(hashes), return_index=True, return_counts=True)
    once = counts == 1  # what recurs within a recording, as a test tone does, is no evidence
    return Marks(tuple(recording.signals), unique[once], np.concatenate(places)[first[once]])


def _marks(signal: Signal, block: int = 1 << 16) -> tuple[np.ndarray, np.ndarray]:
    """The hashes [marks], and their first and last times [marks, 2]."""
    stride = max(round(signal.rate_hz / MARK_HZ), 1)
    reach = (MARK_SAMPLES - 1) * stride
    values = np.asarray(signal.values, np.float32)
    bits, count = values.view(np.uint32), len(values) - reach
    limit = min(int(2**32 / round(signal.rate_hz, 1)), 2**32 - 1)
    starts = [np.zeros(0, int)]
    for first in range(0, count, block):
        stop = min(first + block, count)
        mixed = bits[first:stop] * _MIXER
        for shift in (reach // 2, reach):
            mixed += bits[first + shift : stop + shift]
            mixed *= _MIXER
        chosen = first + np.flatnonzero(mixed < limit)
        starts.append(chosen[values[chosen] != values[chosen + reach]])  # a flat line could choose every sample
    start = np.concatenate(starts)
    samples = values[start[:, None] + stride * np.arange(MARK_SAMPLES)]  # [marks, MARK_SAMPLES]
    with np.errstate(invalid="ignore"):
        steps = np.sort(np.diff(samples, axis=1), axis=1)
        rounding = 4 * np.spacing(np.abs(samples).max(axis=1, keepdims=True))
        varied = (np.diff(steps, axis=1) > rounding).sum(axis=1) + 1 >= FEWEST_STEPS  # never where there is a gap
    hashes = samples[varied].view(np.uint32).astype(np.uint64) @ _WEIGHTS
    return hashes, signal.start_ms + (start[varied, None] + [0, reach]) * (1000 / signal.rate_hz)


def copies(train: Sequence[Marks], test: Sequence[Marks]) -> list[tuple[int, int]]:
    """The indices of each test recording and each training recording that it lies in.

    Given the same list twice, it finds the copies within that list.
    """
    if not train:
        return []
    hashes = np.concatenate([marks.hashes for marks in train])
    order = np.argsort(hashes)
    hashes, owners = hashes[order], np.repeat(np.arange(len(train)), [len(marks.hashes) for marks in train])[order]
    found = []
    for index, marks in enumerate(test):
        firsts, stops = (np.searchsorted(hashes, marks.hashes, side) for side in ("left", "right"))
        shared: dict[int, Counter[str]] = defaultdict(Counter)
        for mark in np.flatnonzero(stops - firsts > (1 if test is train else 0)).tolist():
            for owner in owners[firsts[mark] : stops[mark]].tolist():
                shared[owner][marks.names[int(marks.places[mark, 0])]] += 1
        if test is train:
            shared.pop(index, None)
        found += [(index, n) for n in sorted(shared) if _is_copy(shared[n], train[n].counts() & marks.counts())]
    return found


def _is_copy(shared: Counter[str], possible: Counter[str]) -> bool:
    """Most sensors must agree. Other columns may describe the stimulus, so they count only alone and all together."""
    agrees = {
        name: shared[name] >= max(FEWEST_MARKS, SHARED_PART * count)
        for name, count in possible.items()
        if count >= FEWEST_MARKS
    }
    if sensors := [agrees[name] for name in agrees if name in SENSORS]:
        return 2 * sum(sensors) > len(sensors)
    return bool(agrees) and all(agrees.values())
