"""What a data set gives: trials, and the scales that they were rated on."""

from dataclasses import dataclass

import numpy as np

from epic_kit.core.series import Series

HALF_RANGE = 4.5  # of the standard scale, on which all models work: 0 is neutral, and a nine-point scale keeps its size


@dataclass(frozen=True)
class Targets:
    """The rated quantities, each with the lowest and the highest value of its scale. Neutral is the middle."""

    ranges: dict[str, tuple[float, float]]

    def __len__(self) -> int:
        return len(self.ranges)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.ranges)

    @property
    def neutral(self) -> np.ndarray:
        return np.mean([*self.ranges.values()], axis=1)

    @property
    def unit(self) -> np.ndarray:
        """One step of the standard scale, in each target's own units."""
        return np.ptp([*self.ranges.values()], axis=1) / (2 * HALF_RANGE)

    def standard(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - self.neutral) / self.unit

    def rated(self, standard: np.ndarray) -> np.ndarray:
        """The inverse of `standard`, within the scale."""
        return (self.neutral + standard * self.unit).clip(*np.transpose([*self.ranges.values()]))


@dataclass(frozen=True)
class Trial:
    """One subject and one stimulus. Trials with the same content share their arrays: do not write to them."""

    subject: str
    stimulus: str
    name: str  # unique among a task's training trials, and among its test trials
    inputs: Series  # its tracks or raw sensors, in physical units, from its start to its end
    time_ms: np.ndarray  # [k] when it is rated, on the clock of `inputs`
    labels: np.ndarray | None  # [k, targets] finite, on the targets' own scales; None where they are not known
    rated_once: bool = False  # one rating stands for the whole trial; `time_ms` spans it and `labels` repeats it
