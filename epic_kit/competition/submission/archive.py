"""A submission's name and paths, and reading one, as a zip or a folder, in place."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from epic_kit.competition.layout import ANNOTATIONS, FoldId
from epic_kit.core.errors import EpicError
from epic_kit.io.header import FileFault

RESULTS = "results"

# A real submission has 960 files of about 25 kB.
MAX_ENTRIES = 20_000
MAX_FILE_BYTES = 16_000_000  # one CSV file, unpacked
MAX_TOTAL_BYTES = 1_000_000_000  # the zip itself, and its CSV files unpacked

Key = tuple[FoldId, str]  # a fold, and a trial's name such as "sub_1_vid_2"

_TEAM = re.compile(r"[^\W_](?:[^\W_]|[ +-])*(?<! )")
_NAME = re.compile(r"EPiC23_[^_.]+_Attempt_[0-9]+\.zip")
_LONGEST_TEAM_BYTES = 100
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


def submission_name(team: str, attempt: int) -> str:
    if not _TEAM.fullmatch(team) or len(team.encode()) > _LONGEST_TEAM_BYTES:
        raise EpicError(
            f"The team name {team!r} will not do. The organisers' scorer splits the zip's name on '_' and '.', and it "
            f"must be a file name: use up to {_LONGEST_TEAM_BYTES} letters and digits, with '-' between words."
        )
    if not isinstance(attempt, Integral):
        raise EpicError(f"The attempt must be a whole number, not {attempt!r}.")
    if attempt < 0:
        raise EpicError(f"The attempt's number cannot be negative ({attempt}).")
    return f"EPiC23_{team}_Attempt_{attempt}.zip"


def name_faults(file_name: str) -> list[str]:
    if _NAME.fullmatch(file_name):
        return []
    return [f"{file_name}: the zip's name must be EPiC23_<team>_Attempt_<n>.zip, with no '_' or '.' in the team."]


def template_path(fold_id: FoldId, trial_name: str) -> str:
    """Where a trial's predictions belong in the zip."""
    return f"{RESULTS}/{fold_id.path}/test/{ANNOTATIONS}/{trial_name}.csv"


@dataclass(frozen=True)
class Archive:
    """The CSV files of a submission."""

    names: list[str]  # a zip can hold a name twice
    read: Callable[[str], bytes]


class _LimitedReader(io.BufferedReader):
    """zipfile reads a zip's directory in one piece, so this refuses millions of entries before they are parsed."""

    def read(self, size: int | None = -1) -> bytes:
        _limit(Path(self.name), "its directory has", size or 0, MAX_FILE_BYTES + 1, "bytes")
        return super().read(size)


@contextmanager
def open_archive(submission: Path) -> Iterator[Archive]:
    """Open a zip, a folder that holds `results`, or that folder itself. Nothing is unpacked to disk."""
    if (submission / "run.json").is_file() and not (submission / RESULTS).exists():
        raise EpicError(
            f"{submission} is a run, not a submission. `epic submit` makes its zip, and `epic compare` or "
            "`compare_runs` scores runs."
        )
    if submission.is_dir():
        yield _open_folder(submission)
        return
    if not submission.exists():
        raise EpicError(f"{submission}: no such zip or folder.")
    _limit(submission, "it has", submission.stat().st_size, MAX_TOTAL_BYTES, "bytes")
    with _LimitedReader(submission.open("rb", buffering=0)) as file:
        try:
            archive = zipfile.ZipFile(file)
        except _DAMAGE as error:
            raise EpicError(f"{submission}: not a zip file, or a damaged one ({error}).") from None
        _limit(submission, "it has", len(archive.infolist()), MAX_ENTRIES, "entries")
        entries = [entry for entry in archive.infolist() if _is_csv(entry.filename)]
        _limit_sizes(submission, [(entry.filename, entry.file_size) for entry in entries])

        def read(name: str) -> bytes:
            entry = archive.getinfo(name)
            # zipfile unpacks other methods in one piece, whatever size they claim.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FileFault(name, None, "packed with another method than deflate. Zip it with default settings.")
            if entry.flag_bits & 1:
                raise FileFault(name, None, "encrypted. Zip it without a password.")
            try:
                with archive.open(entry) as member:
                    return member.read(entry.file_size + 1)
            except _DAMAGE as error:
                raise FileFault(name, None, f"damaged in the zip ({error}).") from None

        yield Archive([entry.filename for entry in entries], read)


def _open_folder(folder: Path) -> Archive:
    top = folder / RESULTS if (folder / RESULTS).is_dir() else folder
    prefix = f"{RESULTS}/" if any(top.glob("scenario_*")) or top != folder else ""
    paths = {}
    for count, path in enumerate(top.rglob("*"), 1):
        _limit(folder, "it has at least", count, MAX_ENTRIES, "entries")
        if _is_csv(name := prefix + path.relative_to(top).as_posix()) and path.is_file():
            paths[name] = path
    _limit_sizes(folder, [(name, path.stat().st_size) for name, path in paths.items()])
    return Archive(sorted(paths), lambda name: paths[name].read_bytes())


def _is_csv(name: str) -> bool:
    return name.lower().endswith(".csv")


def _limit_sizes(submission: Path, sizes: list[tuple[str, int]]) -> None:
    for name, size in sizes:
        _limit(submission, f"{name!r} has", size, MAX_FILE_BYTES, "bytes")
    _limit(submission, "its CSV files have", sum(size for _, size in sizes), MAX_TOTAL_BYTES, "bytes")


def _limit(submission: Path, what: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise EpicError(
            f"{submission} is too large for a submission: {what} {amount:,} {unit}; the limit is {limit:,}."
        )
