"""The cohort: predictions from the pooled physiology of everyone who was shown a stimulus.

One person's body says little about their rating; the mean of thirty follows the stimulus. A ridge regression from
pooled window features to ratings, fitted on the known stimuli, gives the estimate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus
from epic_kit.core.series import Series
from epic_kit.models.anchors import LastRating, PersonalLevel, common_clock, ratings_of, stimulus_levels
from epic_kit.signals.sensor import TRACK_HZ

Read = Callable[[Clip, np.ndarray], np.ndarray]  # a clip's values at times on its own clock


def pooled(clips: Sequence[Clip], read: Read) -> Series:
    """The clips' mean of `read`, on a clock that starts with each clip."""
    elapsed_ms = common_clock(clips)
    return Series(0.0, TRACK_HZ, (), np.mean([read(clip, clip.inputs.start_ms + elapsed_ms) for clip in clips], 0))


def pooled_during(clips: Sequence[Clip], read: Read) -> list[np.ndarray]:
    """For each clip, at its own times: the mean of `read` over everyone who was shown its stimulus."""
    means = {stimulus: pooled(viewers, read) for stimulus, viewers in by_stimulus(clips).items()}
    return [means[clip.stimulus].at(clip.elapsed_ms) for clip in clips]


def features_at(clip: Clip, time_ms: np.ndarray) -> np.ndarray:
    return clip.features.at(time_ms)


@dataclass(frozen=True)
class Regression:
    """A cohort's ridge regression, fitted on some known clips and applied to some wanted ones."""

    known_features: np.ndarray  # [known stimuli, features], each one's mean
    wanted_features: np.ndarray  # [wanted stimuli, features]
    known_levels: np.ndarray  # [known stimuli, targets], as estimated for their ends
    wanted_levels: np.ndarray  # [wanted stimuli, targets]
    swings: list[np.ndarray]  # for each wanted clip, about its level


@dataclass(frozen=True)
class Cohort:
    """The regression's level, with each subject's own leaning. It goes through neutral at the body's own average."""

    ridge: float = 0.5  # against features that have unit variance in one subject
    points: int = 20  # of each known stimulus
    settling: float = 1 / 3  # the share of a trial in which ratings and body still answer its onset
    within_clip: float = 0.5  # ratings are held steady, so they follow the swings within a clip only in part
    personal: PersonalLevel = PersonalLevel()

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        fitted = self.regress(known, wanted)
        errors = np.array([*stimulus_levels(known, self.personal.level_s).values()]) - fitted.known_levels
        levels = fitted.wanted_levels + self.correction(fitted) @ errors
        ratings = self.personal(known, wanted, dict(zip(by_stimulus(wanted), levels, strict=True)))
        return [rating + swing for rating, swing in zip(ratings, fitted.swings, strict=True)]

    def correction(self, fitted: Regression) -> np.ndarray:
        """[wanted stimuli, known stimuli]: how much of the regression's error on the one recurs on the other."""
        return np.zeros((len(fitted.wanted_levels), len(fitted.known_levels)))

    def regress(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> Regression:
        features, ratings, late = [], [], []
        for clips in by_stimulus(known).values():
            mean = pooled(clips, features_at)
            last = int(mean.step_at(np.median([clip.elapsed_ms[-1] for clip in clips])))
            steps = np.linspace(self.settling * last, last, self.points).round().astype(int)
            features.append(mean.values[steps])
            ratings.append(ratings_of(clips).mean(0)[steps])
            late.append(mean.values[max(0, last - round(self.personal.level_s * TRACK_HZ)) : last + 1].mean(0))
        x, y = np.concatenate(features, dtype=float), np.concatenate(ratings)
        slope = np.linalg.solve(x.T @ x / len(x) + self.ridge * np.eye(x.shape[1]), x.T @ y / len(x))

        during = dict(zip(wanted, pooled_during(wanted, features_at), strict=True))
        means = np.array([np.mean([during[c].mean(0) for c in clips], 0) for clips in by_stimulus(wanted).values()])
        swings = [self.within_clip * (own - own.mean(0)) @ slope for own in during.values()]
        return Regression(np.mean(features, 1), means, np.array(late) @ slope, means @ slope, swings)


@dataclass(frozen=True)
class ChangeSinceLastRating:
    """The last rating, moved by how the cohort's bodies have changed since."""

    last: LastRating = LastRating()
    cohort: Cohort = Cohort()

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        fitted = self.cohort.regress(known, wanted)
        then = dict(zip(by_stimulus(known), fitted.known_levels, strict=True))
        now = dict(zip(by_stimulus(wanted), fitted.wanted_levels, strict=True))
        return [
            last + now[clip.stimulus] - then.get(clip.stimulus, 0) + swing
            for clip, last, swing in zip(wanted, self.last(known, wanted), fitted.swings, strict=True)
        ]
