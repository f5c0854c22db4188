"""The run folder: its layout, its identity, and the guards that keep two runs apart."""

import json
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from epic_kit import __version__
from epic_kit.core.errors import EpicError
from epic_kit.core.files import PARTIAL_SUFFIX, atomic
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.core.trials import Targets
from epic_kit.evaluation import format_1
from epic_kit.evaluation.outcome import Outcome
from epic_kit.models.learners import Learner
from epic_kit.models.predictions import Stage, stages_of
from epic_kit.signals import TRACKS_VERSION

if TYPE_CHECKING:
    from epic_kit.evaluation.task import DataSet

FORMAT_VERSION = 2
LIBRARIES = "numpy", "pandas", "polars", "safetensors", "scikit-learn", "scipy", "skops", "torch", "triton"
ANOTHER_FOLDER = "Name another folder with --run-dir."
TASK_ID = re.compile(r"[a-z]+(?:_\d)?(?:/fold_(\d+))?")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "epic-kit": __version__}
    return versions | {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    learners: list[Learner]
    targets: Targets
    # Of each of the user's: its name, sensors, tracks, fingerprint, and if it is `ready`. In a blend, also the
    # `learners` that read it.
    extractors: list[dict[str, Any]]
    holdout: dict[str, Any]  # how a study was cut into tasks; empty for other data
    reading: dict[str, Any] = field(default_factory=dict)  # what a study says of its recordings' columns and units
    blend_of: list[str] = field(default_factory=list)  # the names of the runs that it blends, if it does
    versions: dict[str, str] = field(default_factory=library_versions)
    tracks_version: int = TRACKS_VERSION
    format_version: int = FORMAT_VERSION
    stored_settings: dict[str, Any] = field(default_factory=dict)  # only those that its version had

    def __fspath__(self) -> str:
        """A run can be given wherever its folder can."""
        return str(self.folder)

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        """Read a run's record. Nothing that it names is imported or run."""
        path = Path(folder) / "run.json"
        if not path.is_file():
            raise EpicError(f"There is no run in {path.parent}. {_instead_of(path.parent)}")
        with _reading(path):
            stored = json.loads(path.read_bytes())
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise EpicError(f"{folder} has format {version}; this epic-kit reads {FORMAT_VERSION}. Upgrade it.")
            record = format_1.upgraded(stored) if version == 1 else dict(stored)
            learners = [Learner(**each | {"settings": Settings(**each["settings"])}) for each in record.pop("learners")]
            if not all(re.fullmatch(r"\w+", learner.name) and learner.own is None for learner in learners):
                raise ValueError("a learner's name is not a plain word")
            targets = Targets({name: (low, high) for name, (low, high) in record.pop("targets").items()})
            settings = Settings(**record.pop("settings"))
            known = {each.name: record[each.name] for each in fields(cls) if each.name in record}
            return cls(Path(folder), settings, learners, targets, stored_settings=stored["settings"], **known)

    @classmethod
    def planned(cls, folder: Path, learners: Sequence[Learner], data: "DataSet") -> Self:
        """The run that these learners would make of this data. Nothing is written before `claim`."""
        from epic_kit.signals.tracks import ready_track

        extractors = [
            {"name": e.name, "sensors": list(e.sensors), "tracks": e.tracks, "fingerprint": e.fingerprint}
            | {"ready": e.sensors == (e.name,) and e.fingerprint == ready_track(e.name).fingerprint}
            for e in data.extractors
        ]
        return cls(
            folder, learners[0].settings, list(learners), data.tasks[0].targets, extractors, data.holdout, data.reading
        )

    def claim(self, data: "DataSet") -> None:
        """Start this run in its folder, or take up the one there if it is the same. Hold `exclusive` meanwhile."""
        if any(path.suffix in (".safetensors", ".skops") for path in self.folder.rglob("*")):
            stored = Run.open(self.folder)
            stored.require_like(self)
            stored.verify(data)
        else:  # an attempt that trained nothing, as with a mistake in a model, does not hold on to the folder
            for task in self.started():
                (self.folder / task / "data.json").unlink()
            self.save()
        for scratch in self.folder.rglob(f".*{PARTIAL_SUFFIX}"):
            scratch.unlink()
        for each in data.tasks:
            record = {"folder": str(data.folder.resolve()) if data.folder else "", "method": repr(each.method)}
            self.save_data_record(each.id, record | {"hashes": each.digests, "gaps": each.gaps})

    def save(self) -> None:
        stored: dict[str, Any] = {"format_version": self.format_version, "tracks_version": self.tracks_version}
        stored |= {"settings": self.settings.model_dump(), "targets": self.targets.ranges}
        stored["learners"] = [
            {"name": x.name, "kind": x.kind, "recipe": x.recipe, "built_in": x.built_in}
            | {"settings": x.settings.model_dump()}
            for x in self.learners
        ]
        stored |= {name: getattr(self, name) for name in ("extractors", "holdout", "reading", "blend_of", "versions")}
        _write_json(self.folder / "run.json", stored)

    def require_like(self, new: "Run") -> None:
        """Refuse to go on with anything but what this run began with."""
        if self.blend_of:
            raise EpicError(f"{self.folder} holds a blend of other runs, which is not trained. {ANOTHER_FOLDER}")
        if self.format_version != FORMAT_VERSION or self.tracks_version != TRACKS_VERSION:
            raise EpicError(
                f"The run in {self.folder} was made by epic-kit {self.versions['epic-kit']}, whose method this version "
                "has replaced, so it cannot be trained further. Its finished folds stay usable with `epic submit`, "
                f"`report` and `predict`. {ANOTHER_FOLDER}"
            )
        old, now = self.description, new.description
        if changes := [f"{key} is {old.get(key)!r} there, not {now[key]!r}" for key in now if old.get(key) != now[key]]:
            raise EpicError(f"{self.folder} holds a run with other settings: {'; '.join(changes)}. {ANOTHER_FOLDER}")

    @property
    def description(self) -> dict[str, Any]:
        """Everything that the user chose, by name."""
        own = {f"the model {learner.name}": learner.recipe for learner in self.learners}
        extractors = [f"{each['name']} {each['fingerprint'][:12]}" for each in self.extractors]
        return self.settings.model_dump() | own | {"extractors": extractors} | self.holdout

    def verify(self, data: "DataSet") -> None:
        """Refuse data that differs from what the run has read, or that cannot be shown to belong with it."""
        started, place = self.started(), data.folder or "the study"
        for task in (task for task in data.tasks if task.id in started):
            if changed := differing(self.data_record(task.id)["hashes"], task.digests):
                raise EpicError(
                    f"{self.folder} holds a run on other data: {len(changed)} of the files in {place} differ, "
                    f"first {changed[0]}. {ANOTHER_FOLDER}"
                )
        if started and not set(started) & {task.id for task in data.tasks}:
            raise EpicError(
                f"{place} has none of the folds of the run in {self.folder}, so it may be other data. To add to the "
                f"run, keep the new folds in one folder with {started[0]}. Otherwise name another with --run-dir."
            )

    @property
    def is_study(self) -> bool:
        return bool(self.holdout)

    @property
    def stages(self) -> list[Stage]:
        return stages_of(self.settings)

    @property
    def final_stage(self) -> Stage:
        return "cohort" if self.settings.uses_cohort else "network" if self.settings.anchor else "physiology"

    def extractors_of(self, learner: Learner) -> list[str]:
        return [each["name"] for each in self.extractors if learner.name in each.get("learners", [learner.name])]

    def outcome_path(self, task: str) -> Path:
        return self.folder / task / "outcome.safetensors"

    def data_record(self, task: str) -> dict[str, Any]:
        """The data's `folder` and `hashes`, each trial's `gaps`, and the `method`."""
        with _reading(path := self.folder / task / "data.json"):
            stored = json.loads(path.read_bytes())
            return {"gaps": {}, "method": ""} | stored | {"folder": stored["folder"], "hashes": stored["hashes"]}

    def save_data_record(self, task: str, record: dict[str, Any]) -> None:
        _write_json(self.folder / task / "data.json", record)

    def started(self) -> list[str]:
        return started_tasks(self.folder)

    def outcome(self, task: str) -> Outcome:
        path = self.outcome_path(task)
        return format_1.load_outcome(path, self.settings.anchor) if self.format_version == 1 else Outcome.load(path)

    def outcomes(self) -> dict[str, Outcome]:
        """Every task's outcome. A run that was cut short is an error, so that no fold goes missing unnoticed.

        One of an earlier format cannot be finished any more, so it gives those that it has, and says so.
        """
        started = self.started()
        finished = [task for task in started if self.outcome_path(task).exists()]
        if unfinished := ", ".join(task for task in started if task not in finished):
            message = f"The run in {self.folder} has not finished {unfinished}"
            if self.format_version == FORMAT_VERSION:
                remedy = "; deleting those folders leaves them out." if not self.is_study else "."
                raise EpicError(f"{message}. The same command that trained it resumes it{remedy}")
            log.warning("%s, and cannot go on under this version's method. Those folds are left out.", message)
        if not finished:
            raise EpicError(f"The run in {self.folder} has no folds yet. `epic train` adds them.")
        return {task: self.outcome(task) for task in finished}


def _instead_of(folder: Path) -> str:
    """What to do about a path that was taken for a run."""
    if folder.suffix.lower() == ".zip":
        return "A submission is scored with `epic score`, and compared with another by its --against."
    if inside := sorted(folder.glob("*/run.json")):
        return f"Name one of the runs inside it, such as {inside[0].parent}."
    return "Make one with `epic train`, or name the folder of another."


def differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def started_tasks(folder: Path) -> list[str]:
    paths = [*folder.glob("*/data.json"), *folder.glob("*/fold_*/data.json")]
    found = filter(None, (TASK_ID.fullmatch(path.parent.relative_to(folder).as_posix()) for path in paths))
    return [match[0] for match in sorted(found, key=lambda match: (match[0].partition("/")[0], int(match[1] or 0)))]


def require_run_folder(folder: Path) -> None:
    """Refuse a folder that holds anything but a run, or what an operating system leaves."""
    if not (nearest := next(each for each in (folder, *folder.absolute().parents) if each.exists())).is_dir():
        raise EpicError(f"{nearest} is a file, and a run needs a folder. {ANOTHER_FOLDER}")
    if (folder / "run.json").exists():
        Run.open(folder)
    elif folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise EpicError(f"{folder} is not empty and has no run.json, so it is left alone. {ANOTHER_FOLDER}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the folder for one job. The system lets go when the process ends, however it ends."""
    require_run_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise EpicError(f"Another process is training in {folder}. {ANOTHER_FOLDER}") from None
    with held:
        yield


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise EpicError(f"{path} is damaged ({error!r}). Restore it, or train into another folder.") from None
