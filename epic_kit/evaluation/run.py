"""The run folder: its layout, its identity, and the guards that keep two runs apart."""

import json
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from epic_kit import __version__
from epic_kit.competition.layout import FoldId, is_clutter
from epic_kit.core.errors import EpicError
from epic_kit.core.files import PARTIAL_SUFFIX, atomic
from epic_kit.core.settings import Settings
from epic_kit.evaluation.outcome import Outcome
from epic_kit.models.evidence import Stage
from epic_kit.signals import TRACKS_VERSION

if TYPE_CHECKING:
    from epic_kit.competition.load import FoldData

FORMAT_VERSION = 1
LIBRARIES = ("numpy", "pandas", "polars", "safetensors", "scipy", "torch", "triton")
ANOTHER_FOLDER = "Name another folder with --run-dir."


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    versions: dict[str, str]
    tracks_version: int

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = Path(folder) / "run.json"
        if not path.is_file():
            raise EpicError(f"There is no run in {folder}. Make one with `epic train`, or name one with --run-dir.")
        with _reading(path):
            stored = json.loads(path.read_bytes())
            if stored["format_version"] != FORMAT_VERSION:
                raise EpicError(
                    f"{folder} has format {stored['format_version']}; this epic-kit reads {FORMAT_VERSION}. Upgrade it."
                )
            return cls(Path(folder), Settings(**stored["settings"]), stored["versions"], stored["tracks_version"])

    @classmethod
    def claim(cls, folder: Path, settings: Settings, data: Path, folds: "Sequence[FoldData]") -> Self:
        """Start a run in `folder`, or take up the one there if it has these settings and this data."""
        if (folder / "run.json").exists():
            run = cls.open(folder)
            old, new = run.settings.model_dump(), settings.model_dump()
            if changes := [f"{key} is {old[key]!r} there, not {new[key]!r}" for key in new if old[key] != new[key]]:
                raise EpicError(f"{folder} holds a run with other settings: {'; '.join(changes)}. {ANOTHER_FOLDER}")
            run.require_same_tracks()
            run.verify(data, folds)
        else:
            run = cls(folder, settings, library_versions(), TRACKS_VERSION)
            stored: dict[str, Any] = {"format_version": FORMAT_VERSION, "tracks_version": TRACKS_VERSION}
            stored |= {"settings": settings.model_dump(), "versions": run.versions}
            _write_json(folder / "run.json", stored)
        for scratch in folder.rglob(f".*{PARTIAL_SUFFIX}"):
            scratch.unlink()
        for fold in folds:
            _write_json(run.fold_folder(fold.id) / "data.json", {"folder": str(data.resolve()), "hashes": fold.digests})
        return run

    def verify(self, data: Path, folds: "Sequence[FoldData]") -> None:
        """Refuse data that differs from what the run has read, or that cannot be shown to belong with it."""
        started = self.started()
        for fold in folds:
            old, new = self.data_record(fold.id)["hashes"] if fold.id in started else fold.digests, fold.digests
            if changed := sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path)):
                raise EpicError(
                    f"{self.folder} holds a run on other data: {len(changed)} of the files in {data} differ, "
                    f"first {changed[0]}. {ANOTHER_FOLDER}"
                )
        if started and not set(started) & {fold.id for fold in folds}:
            raise EpicError(
                f"{data} has none of the folds of the run in {self.folder}, so it may be other data. To add a "
                f"scenario, keep it in one folder with {started[0]}. Otherwise name another folder with --run-dir."
            )

    def require_same_tracks(self) -> None:
        """Members read only the tracks that they were trained on. What they have predicted already stays usable."""
        if self.settings.inputs == "tracks" and self.tracks_version != TRACKS_VERSION:
            raise EpicError(
                f"The run in {self.folder} was trained on version {self.tracks_version} of the tracks, and this "
                f"epic-kit makes version {TRACKS_VERSION}. Use epic-kit {self.versions['epic-kit']}, or train anew."
            )

    @property
    def final_stage(self) -> Stage:
        return "cohort" if self.settings.uses_cohort else "network" if self.settings.anchor else "physiology"

    def fold_folder(self, fold_id: FoldId) -> Path:
        return self.folder / fold_id.path

    def member_path(self, fold_id: FoldId, member: int) -> Path:
        return self.fold_folder(fold_id) / f"member_{member}.safetensors"

    def log_path(self, fold_id: FoldId, member: int) -> Path:
        return self.member_path(fold_id, member).with_suffix(".jsonl")

    def outcome_path(self, fold_id: FoldId) -> Path:
        return self.fold_folder(fold_id) / "outcome.safetensors"

    def data_record(self, fold_id: FoldId) -> dict[str, Any]:
        with _reading(path := self.fold_folder(fold_id) / "data.json"):
            stored = json.loads(path.read_bytes())
            return {"folder": stored["folder"], "hashes": stored["hashes"]}

    def started(self) -> list[FoldId]:
        return started_folds(self.folder)

    def outcomes(self) -> dict[FoldId, Outcome]:
        """Every fold's outcome. A run that was cut short is an error, so that no fold goes missing unnoticed."""
        started = self.started()
        if unfinished := [str(fold_id) for fold_id in started if not self.outcome_path(fold_id).exists()]:
            raise EpicError(
                f"The run in {self.folder} has not finished {', '.join(unfinished)}. "
                "The same `epic train` command resumes it; deleting those folders leaves them out."
            )
        if not started:
            raise EpicError(f"The run in {self.folder} has no folds yet. `epic train` adds them.")
        return {fold_id: Outcome.load(self.outcome_path(fold_id)) for fold_id in started}


def started_folds(folder: Path) -> list[FoldId]:
    paths = (path.parent.relative_to(folder).as_posix() for path in folder.glob("scenario_*/**/data.json"))
    return sorted(FoldId.parse(path) for path in paths if re.fullmatch(r"scenario_\d(/fold_\d+)?", path))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder for one training job. The system lets go when the process ends, however it ends."""
    if folder.exists() and not (folder / "run.json").exists() and not all(is_clutter(p.name) for p in folder.iterdir()):
        raise EpicError(f"{folder} is not empty and has no run.json, so it is left alone. {ANOTHER_FOLDER}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise EpicError(f"Another process is training in {folder}. {ANOTHER_FOLDER}") from None
    with held:
        yield


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "epic-kit": __version__}
    return versions | {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise EpicError(f"{path} is damaged ({error!r}). Restore it, or train into another folder.") from None
