"""Reading many files through the cache, each distinct content once."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.core.constants import DIMENSIONS
from epic_kit.core.parallel import in_parallel
from epic_kit.io import cache
from epic_kit.io.annotations import template_times, training_labels
from epic_kit.io.header import FileFault
from epic_kit.io.recording import Inputs, as_inputs, parse_recording
from epic_kit.io.table import read_table
from epic_kit.signals import TRACKS_VERSION

WORKER_BYTES = 2e9  # a file goes to another process if a job of files its size would repay starting them

Parsed = tuple[dict[str, Any], np.ndarray]


@dataclass(frozen=True)
class Reader:
    """One way to turn a file into a cache entry. `name` covers all that the entry depends on, but the content."""

    name: str
    parse: Callable[[bytes, str], Parsed]
    mapped: bool = False


@dataclass(frozen=True)
class Read:
    digest: str
    entry: cache.Entry

    @property
    def span_ms(self) -> tuple[float, float]:
        """A recording's first and last time."""
        facts = self.entry.facts
        start_ms = facts["recorded_start_ms"]
        return start_ms, start_ms + (facts["recorded_steps"] - 1) * 1000 / facts["recorded_hz"]


def _labels(content: bytes, source: str) -> Parsed:
    return {}, np.column_stack(training_labels(read_table(content, source, DIMENSIONS)))  # time, valence, arousal


def _template(content: bytes, source: str) -> Parsed:
    return {}, template_times(read_table(content, source))


LABELS, TEMPLATE = Reader("labels", _labels), Reader("times", _template)


def recording_reader(inputs: Inputs | None, channels: tuple[str, ...]) -> Reader:
    """Read a recording as `inputs`, or for None only its description."""

    def parse(content: bytes, source: str) -> Parsed:
        recording = parse_recording(content, source, channels)
        facts = {
            "sensors": recording.names,
            "recorded_hz": recording.rate_hz,
            "recorded_steps": len(recording),
            "recorded_start_ms": recording.start_ms,
        }
        if inputs is None:
            return facts, np.isnan(recording.values).mean(axis=0)
        series = as_inputs(recording, inputs)
        return facts | {"start_ms": series.start_ms, "rate_hz": series.rate_hz, "names": series.names}, series.values

    name = f"tracks{TRACKS_VERSION}" if inputs == "tracks" else inputs or "gaps"
    chosen = cache.digest(",".join(sorted(channels)).encode())[:8]
    return Reader(f"{chosen}.{name}", parse, mapped=inputs == "raw")


def _build(path: Path, digest: str, reader: Reader, entry: Path) -> None:
    content = path.read_bytes()
    if cache.digest(content) != digest:
        raise FileFault(str(path), None, "the file changed while it was being read.")
    cache.store(entry, *reader.parse(content, str(path)))


def read_all(jobs: Sequence[tuple[Path, Reader]]) -> list[Read | FileFault]:
    """Read each file with its reader. A file's fault takes its place, so that all faults can be told at once."""
    folder = cache.cache_folder()
    known = cache.KnownDigests(path for path, _ in jobs)
    entries: dict[str, cache.Entry | None] = {}
    locks: dict[str, threading.Lock] = {}

    def read(path: Path, reader: Reader) -> Read:
        digest = known.look(path)
        name = f"{digest}.{reader.name}"
        with locks.setdefault(name, threading.Lock()):
            entry = entries.get(name) or cache.retrieve(folder / name, mapped=reader.mapped)
            if entry is None:
                _build(path, digest, reader, folder / name)
                entry = cache.retrieve(folder / name, mapped=reader.mapped)
            if entry is None:
                raise FileFault(str(path), None, f"its entry in the cache, {folder / name}, did not stay whole.")
            entries[name] = entry
        return Read(digest, entry)

    def attempt(job: tuple[Path, Reader]) -> Read | FileFault:
        try:
            return read(*job)
        except FileFault as fault:
            return fault.with_traceback(None)  # the frames would keep the file's content in memory
        except OSError as error:
            return FileFault(str(job[0]), None, f"cannot be read: {error.strerror}.")

    results = list(in_parallel(attempt, jobs, "Reading", processes=1))
    known.save()
    return results
