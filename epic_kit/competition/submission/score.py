"""Scoring a submission with the official metric, and comparing two."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from epic_kit.competition.layout import FoldId, parse_name
from epic_kit.competition.submission import frames, metric
from epic_kit.competition.submission.archive import template_path
from epic_kit.competition.submission.contents import read_contents
from epic_kit.competition.submission.references import Ratings, read_labels
from epic_kit.core import metrics
from epic_kit.core.constants import DIMENSIONS, NEUTRAL
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log

if TYPE_CHECKING:
    import pandas as pd

    Scored: TypeAlias = Path | str | pd.DataFrame

__all__ = ["Comparison", "Difference", "Row", "Score", "compare", "read_labels", "score", "score_predictions"]

COLUMNS = ("scenario", "fold", "name", "subject", "video", "dimension", "rmse", "ccc", "constant_rmse")
SHOWN_FAULTS = 10


@dataclass(frozen=True)
class Row:
    """One scenario and dimension of the paper's Table I."""

    scenario: int
    dimension: str
    files: int
    rmse: float
    std: float  # of the population: over folds, or over files where there are not several folds
    ccc: float
    constant_rmse: float


@dataclass(frozen=True)
class Score:
    rmse: float
    constant_rmse: float  # of answering 5 every time
    ccc: float
    interval: tuple[float, float] | None  # 95%, for `rmse`
    summary: list[Row]
    columns: dict[str, np.ndarray] = field(repr=False, compare=False)

    @cached_property
    def files(self) -> "pd.DataFrame":
        """A row per file and dimension, with the `COLUMNS`. `fold` is NaN in a scenario without folds."""
        import pandas as pd

        return pd.DataFrame(self.columns)

    @property
    def file_count(self) -> int:
        return len(self.columns["rmse"]) // len(DIMENSIONS)

    def to_json(self) -> str:
        """The score with the organisers' four levels, nested as in their own files."""
        levels: dict[str, Any] = {name: {} for name in ("files_level", "folds_level", "scenarios_level")}

        def place(level: str, path: str) -> dict[str, Any]:
            node = levels[level]
            for part in path.split("/"):
                node = node.setdefault(part, {})
            return node

        in_fold: dict[tuple[FoldId, str], list[float]] = {}
        used = ("scenario", "fold", "name", "dimension", "rmse")
        for scenario, fold, name, dimension, rmse in zip(*(self.columns[c].tolist() for c in used), strict=True):
            fold_id = FoldId(scenario, None if np.isnan(fold) else int(fold))
            place("files_level", f"{fold_id}/{name}")[dimension] = rmse
            in_fold.setdefault((fold_id, dimension), []).append(rmse)
        for (fold_id, dimension), values in in_fold.items():
            place("folds_level", fold_id.path)[dimension] = float(np.mean(values))
        for row in self.summary:
            place("scenarios_level", FoldId(row.scenario).path)[row.dimension] = row.rmse
        levels["dimensions_level"] = {
            name: metric.official_mean(metric.select(self.columns, dimension=name)) for name in DIMENSIONS
        }
        head = {"rmse": self.rmse, "constant_rmse": self.constant_rmse, "ccc": self.ccc, "interval": self.interval}
        return json.dumps(head | {"files": self.file_count, "summary": list(map(asdict, self.summary))} | levels)


@dataclass(frozen=True)
class Difference:
    """Two submissions on the same files. Below zero, the first has the lower error."""

    scenario: int | None  # None for all
    rmse: float
    against_rmse: float
    difference: float
    interval: tuple[float, float] | None  # 95%, from resampling subjects for both at once
    differs: bool  # whether the interval leaves out zero


@dataclass(frozen=True)
class Comparison:
    score: Score
    against: Score
    overall: Difference
    scenarios: list[Difference]

    def to_json(self) -> str:
        """The first score, with the second under `against` and their differences under `comparison`."""
        comparison = asdict(self.overall) | {"scenarios": list(map(asdict, self.scenarios))}
        both = json.loads(self.score.to_json()) | {"against": json.loads(self.against.to_json())}
        return json.dumps(both | {"comparison": comparison})


def score(submission: "Scored", labels: "Scored", scenario: int | None = None, fold: int | None = None) -> Score:
    """Score predictions on every file in `labels`, or on those of one scenario or fold. Never on fewer.

    Either is a path or a data frame with the columns task, subject, stimulus, time, valence and arousal.
    """
    return _score_submission(submission, _truth(labels, submission, scenario, fold))


def compare(
    a: "Scored", b: "Scored", labels: "Scored", scenario: int | None = None, fold: int | None = None
) -> Comparison:
    """Whether two submissions differ by more than the choice of subjects would explain."""
    truth = _truth(labels, a, scenario, fold)
    first, second = _score_submission(a, truth), _score_submission(b, truth)
    both = first.columns | {"against": second.columns["rmse"]}
    scenarios = [_difference(n, metric.select(both, scenario=n)) for n in np.unique(both["scenario"]).tolist()]
    return Comparison(first, second, _difference(None, both), scenarios)


def score_predictions(predictions: Ratings, labels: Ratings) -> Score:
    """Score predictions in memory on every file in `labels`. Both map (fold, name) to (times, values)."""
    rows = []
    for key in sorted(labels):
        (fold_id, name), (time_ms, true) = key, labels[key]
        if key not in predictions:
            raise EpicError(f"There is no prediction for {template_path(*key)}.")
        predicted_ms, predicted = (np.asarray(part, float) for part in predictions[key])
        if predicted.shape != true.shape or np.abs(predicted_ms - time_ms).max() > metrics.TIME_TOLERANCE_MS:
            raise EpicError(f"The prediction for {template_path(*key)} has other times than its labels.")
        with np.errstate(over="ignore", invalid="ignore"):
            scores = metrics.rmse(predicted, true), metrics.ccc(predicted, true), metrics.rmse(NEUTRAL, true)
        if not np.isfinite(scores).all():
            raise EpicError(f"The prediction for {template_path(*key)} has no finite error.")
        ids = (fold_id.scenario, np.nan if fold_id.fold is None else fold_id.fold, name, *(parse_name(name) or ()))
        rows += [(*ids, *of_dimension) for of_dimension in zip(DIMENSIONS, *scores, strict=True)]
    if not rows:
        raise EpicError("There are no labels to score.")
    files = {name: np.array(column) for name, column in zip(COLUMNS, zip(*rows, strict=True), strict=True)}
    return Score(
        rmse=metric.official_mean(files),
        constant_rmse=metric.official_mean(files, "constant_rmse"),
        ccc=metric.official_mean(files, "ccc"),
        interval=metric.interval(files, files["rmse"]),
        summary=[_row(files, n, dimension) for n in np.unique(files["scenario"]).tolist() for dimension in DIMENSIONS],
        columns=files,
    )


def _truth(labels: "Scored", submission: "Scored", scenario: int | None, fold: int | None) -> Ratings:
    if isinstance(labels, str | PathLike):
        return read_labels(Path(labels), scenario, fold)
    return frames.labels_of(labels, submission, scenario, fold)


def _score_submission(submission: "Scored", labels: Ratings) -> Score:
    if not isinstance(submission, str | PathLike):
        return score_predictions(frames.predictions_of(submission, labels), labels)
    contents = read_contents(Path(submission), {key: time_ms for key, (time_ms, _) in labels.items()})
    if faults := contents.unusable:
        more = [f"... and {len(faults) - SHOWN_FAULTS} more; `epic check` lists them all."] * (
            len(faults) > SHOWN_FAULTS
        )
        raise EpicError("\n".join([f"{submission} cannot be scored:", *faults[:SHOWN_FAULTS], *more]))
    if off_scale := contents.off_scale:
        log.warning("Scoring values off the scale as they are, in %d files. First: %s", len(off_scale), off_scale[0])
    return score_predictions({key: (labels[key][0], values) for key, values in contents.predictions.items()}, labels)


def _row(files: dict[str, np.ndarray], scenario: int, dimension: str) -> Row:
    own = metric.select(files, scenario=scenario, dimension=dimension)
    spread = own["rmse"]
    if len(folds := np.unique(own["fold"])) > 1 and not np.isnan(folds).any():
        spread = np.array([spread[own["fold"] == fold].mean() for fold in folds])
    rmse, ccc, constant = (metric.official_mean(own, column) for column in ("rmse", "ccc", "constant_rmse"))
    return Row(scenario, dimension, len(own["rmse"]), rmse, float(spread.std()), ccc, constant)


def _difference(scenario: int | None, files: dict[str, np.ndarray]) -> Difference:
    rmse, against = metric.official_mean(files), metric.official_mean(files, "against")
    interval = metric.interval(files, files["rmse"] - files["against"])
    differs = interval is not None and not interval[0] <= 0 <= interval[1]
    return Difference(scenario, rmse, against, rmse - against, interval, differs)
