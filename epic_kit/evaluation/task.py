"""A data set gives tasks: trials to learn from, trials to predict, and the method that suits how they differ."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epic_kit.core.trials import Targets, Trial
from epic_kit.evaluation.splitters import Splitter
from epic_kit.models.anchors import Source
from epic_kit.models.blend import Blend
from epic_kit.models.trust import Trust
from epic_kit.signals.extractor import Extractor


@dataclass(frozen=True)
class Method:
    """Beside the settings, all that decides a task's predictions. A run records it."""

    splitter: Splitter
    anchors: dict[str, Source]  # the learners' residuals are from the one named ANCHOR
    cohort: Source | None
    blend: Blend
    trust: Trust = field(default_factory=Trust)
    caveat: str = field(default="", repr=False)  # on reading the cohort's stage


@dataclass(frozen=True)
class Task:
    id: str  # its folder in a run: a group of tasks, and in most groups a fold, as in "scenario_2/fold_0"
    train: list[Trial]
    test: list[Trial]  # where they have labels, those are scored and never learned from
    targets: Targets
    method: Method
    digests: dict[str, str]  # of everything that was read for it
    gaps: dict[str, dict[str, float]]  # each sensor's share, by trial


@dataclass(frozen=True)
class DataSet:
    tasks: list[Task]
    sensors: tuple[str, ...]
    extractors: tuple[Extractor, ...]  # beside the built-in ones
    folder: Path | None
    holdout: dict[str, str | int] = field(default_factory=dict)  # how a study was cut into tasks; empty otherwise
    reading: dict[str, Any] = field(default_factory=dict)  # what a study says of its recordings' columns and units


def group_of(task_id: str) -> str:
    return task_id.partition("/")[0]
