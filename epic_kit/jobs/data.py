"""Which data a job is about: some folds of the competition, or a study."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from epic_kit.competition import scenarios
from epic_kit.competition.layout import PHYSIOLOGY, Fold, find_folds, list_trials
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings
from epic_kit.evaluation.task import DataSet
from epic_kit.io.recording import columns_in
from epic_kit.signals.extractor import Extractor
from epic_kit.study import tasks
from epic_kit.study.holdout import Holdout
from epic_kit.study.study import Study, study_file

Data = Path | str | Study


@dataclass(frozen=True)
class Selection:
    """It is checked when it is made, and read by `load`."""

    data: Path | Study
    extractors: tuple[Extractor, ...]
    official: list[Fold]  # empty for a study
    holdout: Holdout = "subjects"
    folds: int | str | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        scenario: int | None = None,
        fold: int | None = None,
        holdout: Holdout | None = None,
        folds: int | str | None = None,
        extractors: Any = (),
    ) -> Self:
        from epic_kit.signals.tracks import extractors_for

        extractors = tuple(extractors) if isinstance(extractors, list | tuple) else (extractors,)
        extractors_for((), extractors)  # refuses what is no extractor
        if not isinstance(data, str | PathLike | Study):
            raise EpicError(
                f"The data must be a folder, a study file or a Study, not a {type(data).__name__}. "
                "epic_kit.Study.from_frames makes a study of data frames."
            )
        if isinstance(data, Study) or study_file(data):
            if scenario not in (None, "all") or fold is not None:
                raise EpicError("A study has no --scenario or --fold. Choose its test with --holdout and --folds.")
            return cls(
                data if isinstance(data, Study) else Study.open(data), extractors, [], holdout or "subjects", folds
            )
        if holdout is not None or folds is not None:
            raise EpicError(f"--holdout and --folds are for a study, as in --data study.toml, and {data} is not one.")
        return cls(Path(data), extractors, find_folds(data, scenario, fold))

    def require_outside(self, run_dir: Path) -> None:
        if self.official:
            first = self.official[0]
            root = first.train.absolute().parents[len(Path(first.id.path).parts)].resolve()
            if run_dir.resolve().is_relative_to(root):
                raise EpicError(
                    f"The run folder {run_dir} lies inside the data folder {root}. Name another with --run-dir."
                )

    def sensors(self) -> tuple[str, ...]:
        """As far as headers tell, for what should not wait until all the data is read. `load` tells any fault."""
        if isinstance(self.data, Study):
            return self.data.sensors()
        with suppress(EpicError, OSError):
            for path in list_trials(self.official[0].train / PHYSIOLOGY)[0].values():
                if found := columns_in(path):
                    return found
        return ()

    def load(self, settings: Settings, also: Collection[str] = ()) -> DataSet:
        """The selected tasks, and those among `also` that the data has."""
        if isinstance(self.data, Study):
            return tasks.load_tasks(self.data, settings, self.extractors, self.holdout, self.folds)
        folds = [fold for fold in find_folds(self.data) if fold in self.official or fold.id.path in also]
        return scenarios.load_tasks(folds, self.data, settings, self.extractors)

    def includes(self, task: str) -> bool:
        return not self.official or task in (fold.id.path for fold in self.official)
