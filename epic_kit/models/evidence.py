"""What each source says about a set of files, and the predictions that weights make of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from epic_kit.core.constants import HIGHEST, LOWEST, NEUTRAL

Stage = Literal["constant", "anchor", "network", "cohort", "physiology"]
STAGES: tuple[Stage, ...] = ("constant", "anchor", "network", "cohort", "physiology")
Weights = dict[str, np.ndarray]  # by stage: [terms, 2]

COHORT_NOTE = (
    "The cohort pools the unlabelled test physiology of everyone who watched a video, as the competition's rules "
    "allow. Training with --no-cohort does without."
)


@dataclass(frozen=True)
class Evidence:
    """Files laid end to end, a row for each predicted window. All ratings are valence, then arousal."""

    names: np.ndarray  # [files]
    starts: np.ndarray  # [files] each one's first row
    time_ms: np.ndarray  # [rows]
    labels: np.ndarray  # [rows, 2]; NaN for test files
    anchor: np.ndarray  # [rows, 2]
    cohort: np.ndarray  # [rows, 2] the cohort's own prediction
    residual: np.ndarray  # [members, rows, 2] what each member would add to the anchor
    shared: np.ndarray  # [rows, 2] the mean of that over the members and over the video's viewers
    direct: np.ndarray  # [members, rows, 2] what each member would add to neutral

    def terms(self, stage: Stage, member: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A stage's starting point [rows, 2] and the terms [terms, rows, 2] that its weights multiply."""
        residual, direct = (part.mean(0) if member is None else part[member] for part in (self.residual, self.direct))
        neutral = np.full_like(self.anchor, NEUTRAL)
        start, terms = {
            "constant": (neutral, []),
            "anchor": (self.anchor, []),
            "network": (self.anchor, [residual]),
            "cohort": (self.anchor, [residual - self.shared, self.shared, self.cohort - self.anchor]),
            "physiology": (neutral, [direct]),
        }[stage]
        return start, np.reshape(terms, (-1, *start.shape))

    def predict(self, stage: Stage, weights: Weights, member: int | None = None) -> np.ndarray:
        """[rows, 2] from the whole ensemble, or from one member."""
        start, terms = self.terms(stage, member)
        return (start + np.einsum("td,trd->rd", weights[stage], terms)).clip(LOWEST, HIGHEST)

    def spread(self, stage: Stage, weights: Weights) -> np.ndarray:
        """[rows, 2] the standard deviation of the members' predictions."""
        return np.std([self.predict(stage, weights, member) for member in range(len(self.residual))], axis=0)

    def by_file(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names.tolist(), np.split(rows, self.starts[1:]), strict=True))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.time_ms))

    def rmse(self, predicted: np.ndarray) -> np.ndarray:
        """[files, 2]"""
        return np.sqrt(np.add.reduceat((predicted - self.labels) ** 2, self.starts) / self.lengths[:, None])
