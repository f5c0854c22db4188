"""Anchors: predictions from the training labels alone.

Each is a `Source`: it maps known clips and wanted clips to ratings [k, targets] for each wanted clip, on the standard
scale, where 0 is neutral. Its fields are all that decides them, and a run records them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus, by_subject
from epic_kit.core.series import Series, interpolate
from epic_kit.signals.sensor import TRACK_HZ

Source = Callable[[Sequence[Clip], Sequence[Clip]], list[np.ndarray]]

LEVEL_S = 10.0


@dataclass(frozen=True)
class LastRating:
    """Where the trial's own ratings ended."""

    towards_others: float = 0.1  # how far it moves towards the other viewers' in the following minute

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        own = {clip.name: clip.labels[-1] for clip in known}
        others = {name: np.mean([clip.labels[-1] for clip in clips], 0) for name, clips in by_stimulus(known).items()}
        levels = []
        for clip in wanted:
            everyone = others.get(clip.stimulus, np.zeros(clip.labels.shape[1]))
            last = own.get(clip.name, everyone)
            levels.append(last + self.towards_others * (everyone - last))
        return steady(levels, wanted)


@dataclass(frozen=True)
class StimulusTrace:
    """How the known subjects rated the same stimulus. For a new stimulus, how they rated all of them."""

    # Whether a wanted clip starts where the known ones do, and so follows their ratings through time. Otherwise it
    # lies later, where the ratings have arrived at their level.
    same_start: bool = True
    typical: bool = False  # the trace with the least RMSE to the subjects' own, which outliers move less than the mean
    level_s: float = LEVEL_S

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        rated, made = by_stimulus(known), {}
        for stimulus in {clip.stimulus if clip.stimulus in rated else None for clip in wanted}:
            clips = known if stimulus is None else rated[stimulus]
            traces = ratings_of(clips) if self.same_start else np.array([[clip.level(self.level_s)] for clip in clips])
            made[stimulus] = Series(0.0, TRACK_HZ, (), self._centre(traces))
        return [made[clip.stimulus if clip.stimulus in rated else None].at(clip.elapsed_ms) for clip in wanted]

    def _centre(self, traces: np.ndarray) -> np.ndarray:
        """[subjects, steps, targets] to [steps, targets]. The typical trace is Weiszfeld's geometric median."""
        centre = traces.mean(0)
        for _ in range(10 if self.typical else 0):
            weights = 1 / np.sqrt(((traces - centre) ** 2).mean(1, keepdims=True) + 0.01)
            centre = (weights * traces).sum(0) / weights.sum(0)
        return centre


@dataclass(frozen=True)
class SubjectLeaning:
    """How much higher than the others the subject rates on average."""

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        usual = stimulus_levels(known, np.inf)
        leaning = {
            subject: np.mean([clip.level(np.inf) - usual[clip.stimulus] for clip in clips], 0)
            for subject, clips in by_subject(known).items()
        }
        return steady([leaning.get(clip.subject, np.zeros(clip.labels.shape[1])) for clip in wanted], wanted)


@dataclass(frozen=True)
class PersonalLevel:
    """A new stimulus's level, as this subject tends to rate such a one. Unless it is given, that level is neutral.

    A Gaussian process says how one person's departures from the other viewers covary between two stimuli.
    """

    same_direction: float = 0.15  # by the product of their levels: some people use more of the scale
    similar: float = 0.3  # by their closeness on the scales; both in units of the departures' noise
    level_s: float = LEVEL_S

    def __call__(
        self, known: Sequence[Clip], wanted: Sequence[Clip], levels: dict[str, np.ndarray] | None = None
    ) -> list[np.ndarray]:
        known_levels, rated = stimulus_levels(known, self.level_s), by_subject(known)
        ratings: dict[Clip, np.ndarray] = {}
        for subject, clips in by_subject(wanted).items():
            new = np.array([levels[clip.stimulus] if levels else np.zeros(clip.labels.shape[1]) for clip in clips])
            if subject in rated:
                seen = np.array([known_levels[clip.stimulus] for clip in rated[subject]])
                departures = np.array([clip.level(self.level_s) for clip in rated[subject]]) - seen
                weights = np.linalg.solve(self._covariance(seen, seen) + np.eye(len(seen)), self._covariance(seen, new))
                new = new + np.einsum("dkn,kd->nd", weights, departures)
            ratings.update(zip(clips, new, strict=True))
        return steady([ratings[clip] for clip in wanted], wanted)

    def _covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """[targets, len(a), len(b)]"""
        closeness = np.exp(-0.5 * ((a[:, None] - b) ** 2).sum(-1))
        return self.same_direction * np.einsum("ad,bd->dab", a, b) + self.similar * closeness


def steady(levels: Sequence[np.ndarray], clips: Sequence[Clip]) -> list[np.ndarray]:
    """Each clip's level, at all its times."""
    return [np.broadcast_to(level, clip.labels.shape) for level, clip in zip(levels, clips, strict=True)]


def stimulus_levels(known: Sequence[Clip], level_s: float) -> dict[str, np.ndarray]:
    """Each stimulus's mean rating over its last `level_s`."""
    return {name: np.mean([clip.level(level_s) for clip in clips], 0) for name, clips in by_stimulus(known).items()}


def common_clock(clips: Sequence[Clip]) -> np.ndarray:
    """Times at the tracks' rate, from the start of each clip to the end of the longest."""
    return np.arange(0, max(clip.recorded_ms for clip in clips) + 1, 1000 / TRACK_HZ)


def ratings_of(clips: Sequence[Clip]) -> np.ndarray:
    """[clips, steps, targets] on their `common_clock`. Beyond its end a clip keeps its last rating."""
    elapsed_ms = common_clock(clips)
    return np.array([interpolate(clip.labels, clip.elapsed_ms, elapsed_ms) for clip in clips])
