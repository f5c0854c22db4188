"""Cutting a fold's training set the way its scenario cuts test from training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epic_kit.core.clips import Clip, by_subject, by_video
from epic_kit.models.anchors import video_levels

# The benchmark's design
SCORED_MS = 30_000  # of a test file,
MARGIN_MS = 10_000  # with this much physiology on either side
GAP_MS = 30_000  # across time: from the last known label to the first scored one
KNOWN_QUADRANTS = 3

Groups = list[list[Clip]]


@dataclass(frozen=True)
class Split:
    known: list[Clip]
    held: list[Clip]


def subjects(clips: Sequence[Clip]) -> Groups:
    return list(by_subject(clips).values())


def videos(clips: Sequence[Clip]) -> Groups:
    return [group for _, group in sorted(by_video(clips).items())]


def quadrants(clips: Sequence[Clip]) -> Groups:
    """Three equal groups of videos, each as close as can be in its ratings' direction from neutral."""
    levels, of_video = video_levels(clips), by_video(clips)
    around = sorted(levels, key=lambda video: np.arctan2(*levels[video]))
    count = min(KNOWN_QUADRANTS, len(around))

    def agreement(cut: list[np.ndarray]) -> float:
        unit = {video: level / (np.linalg.norm(level) + 1e-9) for video, level in levels.items()}
        return sum(float(np.linalg.norm(np.sum([unit[video] for video in part], 0))) for part in cut)

    best = max((np.array_split(np.roll(around, turn), count) for turn in range(len(around))), key=agreement)
    return [[clip for video in sorted(part) for clip in of_video[video]] for part in sorted(best, key=min)]


@dataclass(frozen=True)
class Holding:
    """How a group is held out: for validating a member, and for teaching it what anchors get wrong."""

    validation: Callable[[Groups, int], Split]
    lessons: Callable[[Groups, int], list[Split]]


def _others(groups: Groups, *places: int) -> list[Clip]:
    return [clip for place, group in enumerate(groups) if place not in places for clip in group]


def _whole_validation(groups: Groups, held: int) -> Split:
    """Each held recording is scored as a test file would be, on its last 50 s."""
    clips = []
    for clip in groups[held]:
        margin_ms = min(MARGIN_MS, clip.duration_ms / 5)
        last_ms = clip.time_ms[-1] - margin_ms
        clips.append(clip.between(max(last_ms - SCORED_MS, clip.time_ms[0] + margin_ms), last_ms, margin_ms))
    return Split(_others(groups, held), clips)


def _whole_lessons(groups: Groups, held: int) -> list[Split]:
    return [
        Split(_others(groups, held, place), [clip.settled for clip in group])
        for place, group in enumerate(groups)
        if place != held
    ]


def _across_gap(clips: Sequence[Clip]) -> Split:
    """Each recording's end, and its beginning up to a gap before that. Short recordings give less of both."""
    known, held = [], []
    for clip in clips:
        gap_ms = min(GAP_MS, 0.75 * clip.duration_ms)
        first_ms = clip.time_ms[-1] - min(SCORED_MS, (clip.duration_ms - gap_ms) / 2)
        known.append(clip.between(-np.inf, first_ms - gap_ms))
        held.append(clip.between(first_ms, np.inf, MARGIN_MS))
    return Split(known, held)


def _ending_validation(groups: Groups, held: int) -> Split:
    cut = _across_gap(groups[held])
    return Split(_others(groups, held) + cut.known, cut.held)


def _ending_lessons(groups: Groups, held: int) -> list[Split]:
    """Walk back through what the member may know, one scored stretch at a time."""
    lessons: list[Split] = []
    clips = _ending_validation(groups, held).known
    clips = [clip for clip in clips if clip.duration_ms >= GAP_MS + MARGIN_MS] or clips
    while clips:
        lessons.append(_across_gap(clips))
        earlier = (clip.between(-np.inf, end.time_ms[0]) for clip, end in zip(clips, lessons[-1].held, strict=True))
        clips = [clip for clip in earlier if clip.duration_ms >= GAP_MS + MARGIN_MS]
    return lessons


WHOLE_RECORDINGS = Holding(_whole_validation, _whole_lessons)
ENDINGS = Holding(_ending_validation, _ending_lessons)
