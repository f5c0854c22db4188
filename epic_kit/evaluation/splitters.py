"""Splitters: they cut a task's training set the way its test set was cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus, by_subject
from epic_kit.core.trials import Trial

Groups = list[list[Clip]]


@dataclass(frozen=True)
class Split:
    known: list[Clip]
    held: list[Clip]


class Splitter(Protocol):
    @property
    def unit(self) -> str:
        """What it holds out, in the plural."""

    def units(self, clips: Sequence[Clip]) -> Groups:
        """The clips that are held out together."""

    def validation(self, groups: Groups, held: int) -> Split:
        """One group, as the test would ask for it, and what a member may know meanwhile."""

    def examples(self, groups: Groups, held: int, settling: float) -> list[Split]:
        """Splits inside what that member knows. It learns from their held clips, whose anchors come from the known."""


@dataclass(frozen=True)
class Spans:
    """How much of a test trial is rated, and how much physiology lies on either side. By default, all of it."""

    before_ms: float = 0.0
    rated_ms: float = np.inf
    after_ms: float = 0.0

    @classmethod
    def of(cls, test: Sequence[Trial]) -> Self:
        times = [[trial.inputs.start_ms, *trial.time_ms[[0, -1]], trial.inputs.end_ms] for trial in test]
        return cls(*np.median(np.diff(times), axis=0).clip(0).tolist())

    def crop(self, clip: Clip) -> Clip:
        return clip if self.rated_ms == np.inf else clip.cropped(self.before_ms, self.after_ms)


@dataclass(frozen=True)
class WholeTrials:
    """Holds out all the trials of some subjects, or of some stimuli."""

    unit: str
    spans: Spans = Spans()

    def units(self, clips: Sequence[Clip]) -> Groups:
        return _units(clips, self.unit)

    def validation(self, groups: Groups, held: int) -> Split:
        """A held trial is scored at its end, on the spans of a test trial. Short ones give less.

        The other viewers' ratings end where its own do, or a level taken from their ends would lie in its future.
        """
        clips, stimuli = [], by_stimulus(groups[held])
        for clip in groups[held]:
            first_ms = max(self._latest_ms(clip) - self.spans.rated_ms, self._earliest_ms(clip))
            clips.append(self.spans.crop(clip.between(first_ms, self._latest_ms(clip))))
        others = _others(groups, held)
        return Split([c.between(-np.inf, self._latest_ms(c)) if c.stimulus in stimuli else c for c in others], clips)

    def examples(self, groups: Groups, held: int, settling: float) -> list[Split]:
        return [
            Split(_others(groups, held, place), [piece for clip in group for piece in self._pieces(clip, settling)])
            for place, group in enumerate(groups)
            if place != held
        ]

    def _pieces(self, clip: Clip, settling: float) -> list[Clip]:
        """A trial that is longer than the test's gives several of that length, from where its ratings have settled."""
        if self.spans.rated_ms == np.inf:
            return [clip.between(self._earliest_ms(clip), np.inf)]
        count = max(1, round((1 - settling) * clip.rated_ms / max(self.spans.rated_ms, 1000)))
        edges_ms = np.linspace(clip.time_ms[0] + settling * clip.rated_ms, clip.time_ms[-1], count + 1)
        return [self.spans.crop(clip.between(*edges_ms[piece : piece + 2])) for piece in range(count)]

    def _earliest_ms(self, clip: Clip) -> float:
        return clip.time_ms[0] + min(self.spans.before_ms, clip.rated_ms / 5)

    def _latest_ms(self, clip: Clip) -> float:
        return clip.time_ms[-1] - min(self.spans.after_ms, clip.rated_ms / 5)


@dataclass(frozen=True)
class AcrossGap:
    """Holds out the ends of trials, a gap after their last known rating. Short trials give less of both."""

    unit: str
    spans: Spans
    gap_ms: float
    most_rounds: int = 8  # of examples, each a scored stretch earlier than the last

    def units(self, clips: Sequence[Clip]) -> Groups:
        return _units(clips, self.unit)

    def validation(self, groups: Groups, held: int) -> Split:
        """As in the test, nobody's ratings of those moments of a stimulus are known."""
        cut, stimuli, others = self._cut(groups[held]), by_stimulus(groups[held]), _others(groups, held)
        known = [clip for clip in others if clip.stimulus not in stimuli]
        return Split(known + self._cut([c for c in others if c.stimulus in stimuli]).known + cut.known, cut.held)

    def examples(self, groups: Groups, held: int, settling: float) -> list[Split]:
        splits: list[Split] = []
        clips = self.validation(groups, held).known
        clips = self._long_enough(clips) or clips
        while clips and len(splits) < self.most_rounds:
            splits.append(self._cut(clips))
            ends = zip(clips, splits[-1].held, strict=True)
            clips = self._long_enough([clip.between(-np.inf, end.time_ms[0]) for clip, end in ends])
        return splits

    def _long_enough(self, clips: Sequence[Clip]) -> list[Clip]:
        return [clip for clip in clips if clip.rated_ms >= self.gap_ms + self.spans.rated_ms / 3]

    def _cut(self, clips: Sequence[Clip]) -> Split:
        known, held = [], []
        for clip in clips:
            gap_ms = min(self.gap_ms, 0.75 * clip.rated_ms)
            first_ms = clip.time_ms[-1] - min(self.spans.rated_ms, (clip.rated_ms - gap_ms) / 2)
            known.append(clip.between(-np.inf, first_ms - gap_ms))
            held.append(self.spans.crop(clip.between(first_ms, np.inf)))
        return Split(known, held)


def _units(clips: Sequence[Clip], unit: str) -> Groups:
    groups = by_subject(clips) if unit == "subjects" else by_stimulus(clips)
    return [groups[name] for name in sorted(groups, key=lambda name: (len(name), name))]


def _others(groups: Groups, *places: int) -> list[Clip]:
    return [clip for place, group in enumerate(groups) if place not in places for clip in group]
