"""Predictions from the pooled physiology of everyone who watched a video. Each is [k, 2] for each wanted clip.

One person's body says little about their rating; the mean of thirty follows the video. A line from pooled traits to
ratings, fitted on the known videos, gives a first estimate. The scenarios differ in how they correct it with what
the line got wrong on those videos.
"""

from collections.abc import Callable, Sequence

import numpy as np

from epic_kit.core.clips import Clip, by_video
from epic_kit.core.constants import NEUTRAL
from epic_kit.core.progress import log
from epic_kit.core.series import Series
from epic_kit.models import anchors

RIDGE = 0.5  # against traits that have unit variance in one subject
POINTS_PER_VIDEO = 20
WITHIN_CLIP = 0.5  # ratings are held steady, so they follow the line's swings within a clip only in part
PARTNER_SHARE = 0.8  # of the line's error on a video that recurs on the other video of its quadrant
HALF_RELIABLE = 6  # viewers at which their mean is about half the video's doing and half their own
MATCH_TEMPERATURE = 0.2  # in units of the mean squared distance between unrelated videos


def reliability(viewers: float, validated: float) -> float:
    """How far a cohort is trusted beside those of the size that validation weighed. A lone viewer is no cohort."""
    own, usual = ((count - 1) / (count - 1 + HALF_RELIABLE) for count in (viewers, max(viewers, validated, 2)))
    return own / usual


def pooled(clips: Sequence[Clip], read: Callable[[Clip, np.ndarray], np.ndarray]) -> Series:
    """The clips' mean of `read(clip, times)`, on a clock that starts with each clip."""
    rate_hz = clips[0].traits.rate_hz
    span_ms = np.median([clip.end_ms - clip.start_ms for clip in clips])
    time_ms = np.arange(0, span_ms + 1, 1000 / rate_hz)
    return Series(0.0, rate_hz, (), np.mean([read(clip, clip.start_ms + time_ms) for clip in clips], 0))


def pooled_during(clips: Sequence[Clip], read: Callable[[Clip, np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """For each clip, at its own times: the mean of `read` over everyone who watched its video."""
    means = {video: pooled(viewers, read) for video, viewers in by_video(clips).items()}
    return [means[clip.video].at(clip.time_ms - clip.start_ms) for clip in clips]


def _traits(clip: Clip, time_ms: np.ndarray) -> np.ndarray:
    return clip.traits.at(time_ms)


def pooled_traits(clips: Sequence[Clip]) -> Series:
    return pooled(clips, _traits)


def pooled_ratings(clips: Sequence[Clip]) -> Series:
    return pooled(clips, lambda clip, time_ms: clip.at(time_ms).labels)


class _Line:
    """Ridge regression through neutral: a body at its own average is taken to feel neutral."""

    def __init__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> None:
        self.known, self.wanted = known, wanted
        traits, ratings, late = [], [], []
        for clips in by_video(known).values():
            settled = [clip.settled for clip in clips]
            mean = pooled_traits(settled)
            time_ms = np.linspace(0, mean.end_ms, POINTS_PER_VIDEO)
            traits.append(mean.at(time_ms))
            ratings.append(pooled_ratings(settled).at(time_ms) - NEUTRAL)
            late.append(pooled_traits([clip.late for clip in clips]).values.mean(0))
        x, y = np.concatenate(traits), np.concatenate(ratings)
        self.slope = np.linalg.solve(x.T @ x / len(x) + RIDGE * np.eye(x.shape[1]), x.T @ y / len(x))
        self.known_traits = np.mean(traits, 1)  # [known videos, traits]
        self.known_late = np.array(late) @ self.slope  # [known videos, 2]

        cohorts = by_video(wanted)
        self.videos = list(cohorts)
        self.during = dict(zip(wanted, pooled_during(wanted, _traits), strict=True))
        self.wanted_traits = np.array(
            [np.mean([self.during[clip].mean(0) for clip in clips], 0) for clips in cohorts.values()]
        )

    def swings(self) -> list[np.ndarray]:
        return [WITHIN_CLIP * (traits - traits.mean(0)) @ self.slope for traits in self.during.values()]

    def corrected(self, weights: np.ndarray) -> list[np.ndarray]:
        """Add `weights` [wanted videos, known videos] of the line's errors, then each subject's own leaning."""
        errors = np.array([*anchors.video_levels(self.known).values()]) - self.known_late
        levels = dict(zip(self.videos, self.wanted_traits @ self.slope + weights @ errors, strict=True))
        ratings = anchors.personalise(self.known, self.wanted, levels)
        return [rating + swing for rating, swing in zip(ratings, self.swings(), strict=True)]


def change_since_last_rating(known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
    """The last rating, moved by how the cohort's bodies have changed since."""
    line = _Line(known, wanted)
    then = dict(zip(by_video(known), line.known_late, strict=True))
    now = dict(zip(line.videos, line.wanted_traits @ line.slope, strict=True))
    return [
        last + now[clip.video] - then.get(clip.video, 0) + swing
        for clip, last, swing in zip(wanted, anchors.last_rating(known, wanted), line.swings(), strict=True)
    ]


def missing_quadrant(known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
    """The line, and the mirror image of what it leaves unexplained."""
    line = _Line(known, wanted)
    return line.corrected(anchors.mirror(len(line.known_traits), len(line.videos)))


def partner_video(known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
    """The line, corrected by the known video that moved bodies most alike. Without partners, the line alone."""
    line = _Line(known, wanted)
    if not 1 < len(line.videos) == len(line.known_traits):
        if len(line.videos) > 1:
            log.warning("%d test videos cannot be paired with %d known ones.", len(line.videos), len(line.known_traits))
        return line.corrected(np.zeros((len(line.videos), len(line.known_traits))))
    return line.corrected(PARTNER_SHARE * match(line.wanted_traits, line.known_traits))


def match(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A soft one-to-one pairing of two sets of rows (Sinkhorn): each row and column of the result sums to 1."""
    a, b = a - a.mean(0), b - b.mean(0)
    distances = ((a[:, None] - b) ** 2).sum(-1)
    pairing = np.exp(-(distances / (MATCH_TEMPERATURE * distances.mean() + 1e-12)).clip(max=50))
    for _ in range(50):
        pairing /= pairing.sum(0)
        pairing /= pairing.sum(1, keepdims=True)
    return pairing
