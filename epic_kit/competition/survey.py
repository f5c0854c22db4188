"""A data folder's summary, and all its faults."""

from dataclasses import dataclass
from pathlib import Path

from epic_kit.competition.layout import FoldId, find_folds
from epic_kit.competition.pairs import Pair, read_pairs
from epic_kit.io.readers import recording_reader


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
    sensors: dict[str, float]  # each one's share of empty samples, averaged over the recordings
    rates_hz: list[float]
    faults: list[str]

    @property
    def ok(self) -> bool:
        return not self.faults


def survey(data: Path | str, scenario: int | None = None, fold: int | None = None) -> Survey:
    """Read every file as training would, and collect the faults instead of stopping at the first."""
    folds = find_folds(data, scenario, fold)
    pairs, faults = read_pairs(folds, recording_reader(None, ()))
    gaps: dict[str, list[float]] = {}
    for entry in (pair.recording.entry for pair in pairs):
        for sensor, share in zip(entry.facts["sensors"], entry.values.tolist(), strict=True):
            gaps.setdefault(sensor, []).append(share)
    return Survey(
        folds=[_summarise(fold.id, [pair for pair in pairs if pair.fold == fold.id]) for fold in folds],
        sensors={sensor: sum(shares) / len(shares) for sensor, shares in gaps.items()},
        rates_hz=sorted({pair.recording.entry.facts["recorded_hz"] for pair in pairs}),
        faults=faults,
    )


def _summarise(fold_id: FoldId, pairs: list[Pair]) -> FoldSummary:
    train = sum(pair.split == "train" for pair in pairs)
    subjects, videos = ({pair.ids[place] for pair in pairs} for place in (0, 1))
    hours = sum(pair.recording.span_ms[1] - pair.recording.span_ms[0] for pair in pairs) / 3.6e6
    return FoldSummary(fold_id, train, len(pairs) - train, len(subjects), len(videos), hours)
