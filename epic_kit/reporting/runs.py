"""The finished runs that a table or a page is about, each with a name and its results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

from epic_kit.core.errors import EpicError
from epic_kit.evaluation.comparison import require_same_data
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.results import Labels, Results, on_test, on_validation
from epic_kit.evaluation.run import Run
from epic_kit.reporting.tables import one_line
from epic_kit.study.ids import order_of

Folders = Path | str | Iterable[Path | str]
BASELINES = "constant", "anchor"  # rows of every comparison, whose names no run may take


@dataclass(frozen=True)
class NamedRun:
    name: str
    run: Run
    outcomes: dict[str, Outcome]
    labels: Labels | None  # of the competition's test files

    @cached_property
    def validation(self) -> Results:
        return on_validation(self.run, self.outcomes)

    @cached_property
    def test(self) -> Results:
        return on_test(self.run, self.outcomes, self.labels)

    @property
    def has_test(self) -> bool:
        return self.run.is_study or self.labels is not None

    def place(self, test: bool) -> str:
        """Where a score was taken."""
        return "in validation" if not test else "on the outer folds" if self.run.is_study else "on the test files"


def folders_of(runs: Folders) -> list[Path]:
    """A folder that holds runs, as a sweep's does, stands for those of them that are not named otherwise."""
    given = [runs] if isinstance(runs, str | PathLike) or not isinstance(runs, Iterable) else list(runs)
    if others := [each for each in given if not isinstance(each, str | PathLike)]:
        raise EpicError(f"Name each run by its folder, not by a {type(others[0]).__name__}.")
    named, folders = {Path(each).resolve() for each in given}, []
    for folder in map(Path, given):
        inside = [] if (folder / "run.json").exists() else [path.parent for path in folder.glob("*/run.json")]
        inside.sort(key=lambda run: order_of(run.name))
        folders += [run for run in inside if run.resolve() not in named] if inside else [folder]
    return folders


def open_runs(folders: list[Path], labels: Path | str | None = None, tasks: Iterable[str] = ()) -> list[NamedRun]:
    """Refuses runs of other data than the first. With `tasks`, only those are read."""
    if not folders:
        raise EpicError("Name at least one run.")
    runs = [Run.open(folder) for folder in folders]
    outcomes = [{task: run.outcome(task) for task in tasks} or run.outcomes() for run in runs]
    for run, own in zip(runs[1:], outcomes[1:], strict=True):
        require_same_data(runs[0], run, list(outcomes[0]), list(own))
        if run.is_study and any(own[task].templates.keys() != outcomes[0][task].templates.keys() for task in own):
            raise EpicError(
                f"The runs in {runs[0].folder} and {run.folder} cut the study into other folds. Train them with the "
                "same split_seed."
            )
    truth = None
    if labels is not None:
        from epic_kit.competition.submission.references import read_labels

        if runs[0].is_study:
            raise EpicError("A study's runs hold their own test ratings, so they take no --labels. Use --test.")
        truth = {(fold.path, name): own for (fold, name), own in read_labels(labels).items()}
    return [NamedRun(*each, truth) for each in zip(_names(folders), runs, outcomes, strict=True)]


def _names(folders: list[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as tell it from the others."""
    paths = [folder.resolve().parts for folder in folders]
    names, seen = [], Counter[str]()
    for path in paths:
        others = [*(other for other in paths if other != path), *((name,) for name in BASELINES)]
        depth = next(n for n in range(1, len(path) + 1) if all(other[-n:] != path[-n:] for other in others))
        seen[name := one_line(Path(*path[-depth:]).as_posix())] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
