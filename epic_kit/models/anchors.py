"""Starting predictions from labels alone. Each maps known clips and wanted clips to levels [len(wanted), 2]."""

from collections.abc import Sequence

import numpy as np

from epic_kit.core.clips import Clip, by_subject, by_video
from epic_kit.core.constants import NEUTRAL

TOWARDS_OTHERS = 0.1  # how far a last rating moves towards the other viewers' in the following minute
MIRROR_REACH = 1.0  # four balanced quadrants would give 3, unrelated ones 0

# How one person's departures from the other viewers covary between two videos, in units of their noise.
SAME_DIRECTION = 0.15  # by the product of the videos' levels: some people use more of the scale
SIMILAR_VIDEO = 0.3  # by the videos' closeness in valence and arousal


def last_rating(known: Sequence[Clip], wanted: Sequence[Clip]) -> np.ndarray:
    """Where the recording's own ratings ended."""
    own = {(clip.subject, clip.video): clip.labels[-1] for clip in known}
    others = {video: np.mean([clip.labels[-1] for clip in clips], 0) for video, clips in by_video(known).items()}
    everyone = np.array([others.get(clip.video, (NEUTRAL, NEUTRAL)) for clip in wanted])
    last = np.array([own.get((clip.subject, clip.video), mean) for clip, mean in zip(wanted, everyone, strict=True)])
    return last + TOWARDS_OTHERS * (everyone - last)


def video_level(known: Sequence[Clip], wanted: Sequence[Clip]) -> np.ndarray:
    """Where the other subjects' ratings of the video ended."""
    levels = video_levels(known)
    return NEUTRAL + np.array([levels.get(clip.video, np.zeros(2)) for clip in wanted])


def missing_quadrant(known: Sequence[Clip], wanted: Sequence[Clip]) -> np.ndarray:
    """The quadrants lie around neutral, so the missing one lies opposite the known ones."""
    levels = np.reshape([*video_levels(known).values()], (-1, 2))
    videos = by_video(wanted)
    return personalise(known, wanted, dict(zip(videos, mirror(len(levels), len(videos)) @ levels, strict=True)))


def any_quadrant(known: Sequence[Clip], wanted: Sequence[Clip]) -> np.ndarray:
    """A new video that could belong to any quadrant: neutral, as this subject tends to rate it."""
    return personalise(known, wanted, {clip.video: np.zeros(2) for clip in wanted})


def mirror(known_videos: int, wanted_videos: int) -> np.ndarray:
    """Weights [wanted, known] that mirror the known videos' mean; less far with fewer than three quadrants."""
    return np.full((wanted_videos, known_videos), -MIRROR_REACH / max(known_videos, 3 * wanted_videos))


def video_levels(known: Sequence[Clip]) -> dict[int, np.ndarray]:
    """Each video's late rating, about neutral."""
    return {video: np.mean([clip.level for clip in clips], 0) for video, clips in by_video(known).items()}


def personalise(known: Sequence[Clip], wanted: Sequence[Clip], targets: dict[int, np.ndarray]) -> np.ndarray:
    """Turn new videos' levels about neutral into each subject's ratings, by a Gaussian process on their departures."""
    levels, subjects = video_levels(known), by_subject(known)
    ratings = NEUTRAL + np.array([targets[clip.video] for clip in wanted])
    for rating, clip in zip(ratings, wanted, strict=True):
        if rated := subjects.get(clip.subject):
            seen = np.array([levels[other.video] for other in rated])
            departures = np.array([other.level for other in rated]) - seen
            weights = np.linalg.solve(
                _covariance(seen, seen) + np.eye(len(seen)), _covariance(seen, targets[clip.video][None])
            )
            rating += np.einsum("dv,vd->d", weights[..., 0], departures)
    return ratings


def _covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[2, len(a), len(b)]"""
    closeness = np.exp(-0.5 * ((a[:, None] - b) ** 2).sum(-1))
    return SAME_DIRECTION * np.einsum("ad,bd->dab", a, b) + SIMILAR_VIDEO * closeness
