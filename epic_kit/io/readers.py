"""Reading many files through the cache, each distinct content once, on all cores."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.parallel import core_count, in_parallel
from epic_kit.core.progress import progress
from epic_kit.io import cache
from epic_kit.io.header import FileFault

# Work is counted in bytes of CSV, of which a core turns about 100 MB a second into tracks.
FILE_WORK = 100_000  # what any file costs beside its bytes
PACK_WORK = 12_000_000  # goes to a worker, and into the cache, in one piece
WORKERS_FROM = 200_000_000  # less does not repay starting them
ROUND_WORK = 2_000_000_000  # is hashed and then parsed, while the operating system still has it in memory
MOST_WORKERS = 16  # each holds its own NumPy, SciPy and Polars

Item = TypeVar("Item")


@dataclass(frozen=True)
class Reader:
    """One way to turn files into cache entries."""

    name: str  # covers all that an entry depends on, but the content
    parse: Callable[[list[Path]], Iterable[cache.Entry | EpicError]]  # a file's fault takes its place
    files_of: Callable[[Path], Sequence[Path]] = lambda path: [path]  # for a recording that is several files


@dataclass(frozen=True)
class Read:
    digest: str
    entry: cache.Entry


@dataclass
class _Job:
    path: Path
    reader: Reader
    stamps: dict[Path, cache.Stamp]
    digest: str = ""

    @property
    def key(self) -> str:
        return self.key_on(self.reader.name)

    def key_on(self, shelf: str) -> str:
        return f"{self.digest}{self.path.suffix.lower()}.{shelf}"

    @property
    def work(self) -> int:
        return FILE_WORK + sum(stamp[0] for stamp in self.stamps.values())


def read_all(files: Sequence[tuple[Path, Reader]]) -> list[Read | FileFault]:
    """Read each file with its reader. A file's fault takes its place, so that all faults can be told at once."""
    jobs: dict[int, _Job] = {}
    results: dict[int, Read | FileFault] = {}
    for place, (path, reader) in enumerate(files):
        try:
            jobs[place] = _Job(path, reader, {file: cache.stamp_of(file) for file in reader.files_of(path)})
        except (EpicError, OSError) as error:
            results[place] = as_fault(error, path)

    known = cache.KnownDigests()
    packs = {key: path for name in {reader.name for _, reader in files} for key, path in cache.packs(name).items()}
    entries: dict[str, cache.Entry | FileFault] = {}
    with progress("Reading", sum(job.work for job in jobs.values())) as advance:
        for places in _batches(jobs, lambda place: jobs[place].work, ROUND_WORK):
            for place in places:
                try:
                    jobs[place].digest = _digest(jobs[place], known)
                except OSError as error:
                    results[place] = as_fault(error, jobs.pop(place).path)
            known.save()
            _fill(entries, [jobs[place] for place in places if place in jobs], packs, advance)
    for place, job in jobs.items():
        entry = entries[job.key]
        if isinstance(entry, FileFault):  # perhaps found in another file with the same content
            results[place] = FileFault(str(job.path) + entry.args[0], *entry.args[1:])
        else:
            results[place] = Read(job.digest, entry)
    return [results[place] for place in range(len(files))]


def as_fault(error: EpicError | OSError, source: Path | str) -> FileFault:
    """The error as a fault that names its source, and that keeps no file's content in memory."""
    if isinstance(error, FileFault):
        return FileFault(*error.args)
    if isinstance(error, OSError):
        return FileFault(str(source), None, f"cannot be read: {error.strerror or error}.")
    return FileFault(str(source), None, str(error).removeprefix(f"{source}: "))


def _digest(job: _Job, known: cache.KnownDigests) -> str:
    digests = {file: known.look(file, stamp) for file, stamp in job.stamps.items()}
    if list(digests) == [job.path]:
        return digests[job.path]
    return digest(repr([(file.name, found) for file, found in sorted(digests.items())]).encode())


def _fill(
    entries: dict[str, cache.Entry | FileFault],
    jobs: list[_Job],
    packs: dict[str, Path],
    advance: Callable[[float], None],
) -> None:
    """Add the jobs' entries: from the cache where it has them, and otherwise by parsing."""
    wanted = {job.key: job for job in jobs if job.key not in entries}
    stored = sorted({packs[key] for key in wanted if key in packs})
    size = sum(path.stat().st_size for path in stored if path.exists())
    for pack in in_parallel(cache.load_pack, stored, processes=_processes(size / 10)):  # ten times as quick as parsing
        entries.update((key, entry) for key, entry in pack.items() if key in wanted)

    missing = defaultdict(list)
    for key, job in wanted.items():
        if key not in entries:
            missing[job.reader.name].append(job)
    batches = [batch for alike in missing.values() for batch in _batches(alike, lambda job: job.work, PACK_WORK)]
    work = [sum(job.work for job in batch) for batch in batches]
    advance(sum(job.work for job in jobs) - sum(work))
    for built, amount in zip(in_parallel(_build, batches, processes=_processes(sum(work))), work, strict=True):
        entries.update(built)
        advance(amount)


def _processes(work: float) -> int:
    return min(core_count(), MOST_WORKERS) if work > WORKERS_FROM else 1


def _build(jobs: list[_Job]) -> dict[str, cache.Entry | FileFault]:
    """Parse files of one reader into one pack. A fault's source is cut down to what follows the job's path."""
    reader = jobs[0].reader
    entries, faults = {}, {}
    others: dict[str, dict[str, cache.Entry]] = defaultdict(dict)
    for job, parsed in zip(jobs, reader.parse([job.path for job in jobs]), strict=True):
        if any(not file.exists() or cache.stamp_of(file) != stamp for file, stamp in job.stamps.items()):
            parsed = EpicError("the file changed while it was being read.")
        if isinstance(parsed, EpicError):
            source, line, cause = as_fault(parsed, job.path).args
            within = source.removeprefix(str(job.path)) if source.startswith(str(job.path)) else f" ({source})"
            faults[job.key] = FileFault(within, line, cause)
        else:
            entries[job.key] = parsed
            for shelf, entry in parsed.also.items():
                others[shelf][job.key_on(shelf)] = entry
    for shelf, own in others.items():
        cache.save_pack(shelf, own)
    return {**(cache.save_pack(reader.name, entries) if entries else {}), **faults}


def _batches(items: Iterable[Item], work: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    batch, total = [], 0
    for item in list(items):
        batch.append(item)
        if (total := total + work(item)) >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
