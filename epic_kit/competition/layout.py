"""The EPiC folder layout: scenarios, folds, and the names of the files in them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from epic_kit.core.errors import EpicError

PHYSIOLOGY, ANNOTATIONS = "physiology", "annotations"
SPLITS = ("train", "test")
WRAPPER_DEPTH = 3  # folders that may lie between the one given and its scenarios

_SCENARIO = re.compile(r"scenario_([1-4])")
_FOLD = re.compile(r"fold_(0|[1-9][0-9]*)")
_FOLD_PATH = re.compile(rf"{_SCENARIO.pattern}(?:/{_FOLD.pattern})?")
_NAME = re.compile(r"sub_([0-9]+)_vid_([0-9]+)(?:\.csv)?", re.IGNORECASE)


@dataclass(frozen=True)
class FoldId:
    """An official fold. `fold` is None in a scenario without folds."""

    scenario: int
    fold: int | None = None

    @property
    def path(self) -> str:
        return f"scenario_{self.scenario}" + ("" if self.fold is None else f"/fold_{self.fold}")

    @classmethod
    def parse(cls, path: str) -> "FoldId":
        if not (match := _FOLD_PATH.fullmatch(path)):
            raise EpicError(f"{path!r} does not name a fold; expected the like of scenario_1 or scenario_2/fold_3.")
        return cls(int(match[1]), None if match[2] is None else int(match[2]))

    def is_among(self, scenario: int | None, fold: int | None) -> bool:
        """Whether --scenario and --fold choose it. None means all, and either may be text, as on the command line."""
        pairs = (scenario, self.scenario), (fold, self.fold)
        return all(asked in (None, "all", own, str(own)) for asked, own in pairs)

    def __lt__(self, other: "FoldId") -> bool:
        return (self.scenario, self.fold is not None, self.fold) < (other.scenario, other.fold is not None, other.fold)

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class Fold:
    """A fold on disk. `train` and `test` each hold `physiology` and `annotations`."""

    id: FoldId
    train: Path
    test: Path


def parse_name(file_name: str) -> tuple[int, int] | None:
    """The subject and video of `sub_<S>_vid_<V>`, with or without `.csv`."""
    match = _NAME.fullmatch(file_name)
    return (int(match[1]), int(match[2])) if match else None


def is_clutter(name: str) -> bool:
    """Whether an operating system or an open spreadsheet left this file or folder."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def list_trials(folder: Path) -> tuple[dict[tuple[int, int], Path], list[str]]:
    """A folder's files in order of subject and video, and the faults in its listing."""
    if not folder.is_dir():
        return {}, [f"{folder}: no such folder."]
    trials: dict[tuple[int, int], Path] = {}
    faults = []
    for path in sorted(folder.iterdir(), key=str):
        if is_clutter(path.name) or path.suffix.lower() != ".csv":
            continue
        if (ids := parse_name(path.name)) is None:
            faults.append(f"{path}: not named sub_<subject>_vid_<video>.csv. Rename it or move it away.")
        elif trials.setdefault(ids, path) != path:
            faults.append(f"{path}: the same subject and video as {trials[ids].name}.")
    if not trials and not faults:
        faults.append(f"{folder}: holds no sub_<subject>_vid_<video>.csv files.")
    return dict(sorted(trials.items())), faults


def find_folds(data: Path | str, scenario: int | None = None, fold: int | None = None) -> list[Fold]:
    """The folds under `data`, in order. None means all that are present."""
    folds = _discover(Path(data), physiology=True)
    if not folds:
        raise EpicError(
            f"No EPiC data in {data}: expected folders scenario_1 to scenario_4. Download the competition's data with "
            "`epic fetch`, write simulated data with `epic simulate OUT`, or name your own with --data or EPIC_DATA."
        )
    return _select(data, folds, scenario, fold)


def find_label_folds(labels: Path | str, scenario: int | None = None, fold: int | None = None) -> list[Fold]:
    """The folds under a folder of test labels, which needs no physiology."""
    folds = _discover(Path(labels), physiology=False)
    if not folds:
        raise EpicError(f"No labels in {labels}: expected the like of scenario_2/fold_0/test/annotations.")
    return _select(labels, folds, scenario, fold)


def _select(root: Path | str, folds: list[Fold], scenario: int | None, fold: int | None) -> list[Fold]:
    chosen = [f for f in folds if f.id.is_among(scenario, fold)]
    if not chosen:
        wanted = f"fold_{fold}" if scenario is None else FoldId(scenario, fold).path
        raise EpicError(f"{root} has no {wanted}. It has {', '.join(f.id.path for f in folds)}.")
    return chosen


def _discover(root: Path, *, physiology: bool) -> list[Fold]:
    """Each scenario where it lies nearest to `root`. `physiology` tells apart data and labels that lie side by side."""
    folds: dict[FoldId, Fold] = {}
    level = [root] if root.is_dir() else []
    for _ in range(WRAPPER_DEPTH + 2):
        inside = {folder: _folds_in(folder) for folder in level}
        known = {fold_id.scenario for fold_id in folds}
        found = [fold for each in inside.values() for fold in each if fold.id.scenario not in known]
        preferred = [fold for fold in found if _has_physiology(fold) == physiology]
        if folds:
            found = [fold for fold in found if _has_physiology(fold) in map(_has_physiology, folds.values())]
        elif preferred and len({fold.id for fold in found}) < len(found):
            found = preferred
        for fold in found:
            if (other := folds.setdefault(fold.id, fold)) is not fold:
                raise EpicError(f"{root} holds {fold.id} twice: {other.test.parent} and {fold.test.parent}. Name one.")
        level = [child for folder in level if not inside[folder] for child in _subfolders(folder)]
    return [folds[key] for key in sorted(folds)]


def _has_physiology(fold: Fold) -> bool:
    return (fold.train / PHYSIOLOGY).is_dir() or (fold.test / PHYSIOLOGY).is_dir()


def _folds_in(folder: Path) -> list[Fold]:
    if not (scenario := _SCENARIO.fullmatch(folder.name or folder.absolute().name)):
        return []
    places = [(None, folder), *((int(m[1]), f) for f in _subfolders(folder) if (m := _FOLD.fullmatch(f.name)))]
    return [
        Fold(FoldId(int(scenario[1]), number), place / "train", place / "test")
        for number, place in places
        if any((place / split).is_dir() for split in SPLITS)
    ]


def _subfolders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):  # such as lost+found at the top of a disk
        return []
    return sorted(path for path in folder.iterdir() if not is_clutter(path.name) and path.is_dir())
