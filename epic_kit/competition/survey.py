"""A data folder's summary, and all its faults."""

from dataclasses import dataclass
from pathlib import Path

from epic_kit.competition.layout import FoldId, find_folds
from epic_kit.competition.load import FoldData, read_folds


@dataclass(frozen=True)
class FoldSummary:
    """Of the trials that could be read."""

    id: FoldId
    train: int
    test: int
    subjects: int
    videos: int
    hours: float


@dataclass(frozen=True)
class Survey:
    folds: list[FoldSummary]
    sensors: dict[str, float]  # each one's share of gaps, averaged over the recordings
    rates_hz: list[float]
    faults: list[str]
    warnings: list[str]  # that name dead sensors and recordings

    @property
    def ok(self) -> bool:
        return not self.faults


def survey(data: Path | str, scenario: int | None = None, fold: int | None = None) -> Survey:
    """Read every file as training would, and collect the faults instead of stopping at the first."""
    reading = read_folds(find_folds(data, scenario, fold), "tracks")
    health = reading.health
    return Survey(
        folds=[_summarise(each) for each in reading.folds],
        sensors=health.gaps,
        rates_hz=sorted({rate_hz for trial in reading.trials for rate_hz in trial.about.rates_hz.values()}),
        faults=reading.faults + health.faults,
        warnings=health.warnings,
    )


def _summarise(fold: FoldData) -> FoldSummary:
    trials = fold.train + fold.test
    subjects, videos = {trial.subject for trial in trials}, {trial.stimulus for trial in trials}
    hours = sum(trial.about.end_ms - trial.about.start_ms for trial in trials) / 3.6e6
    return FoldSummary(fold.id, len(fold.train), len(fold.test), len(subjects), len(videos), hours)
