"""Clips: the stretches of recordings whose ratings are known, or wanted."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from epic_kit.core.constants import NEUTRAL
from epic_kit.core.series import Series, interpolate
from epic_kit.core.settings import Settings
from epic_kit.core.trials import Trial
from epic_kit.signals.normalise import UNSETTLED, normalise, traits

LATE_MS = 10_000

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Clip:
    subject: int
    video: int
    name: str
    inputs: Series  # the whole recording, as the network reads it
    traits: Series  # what a cohort pools; the inputs again where no cohort is used
    start_ms: float  # the span of the recording that this clip stands for
    end_ms: float
    time_ms: np.ndarray  # [k]
    labels: np.ndarray  # [k, 2]; NaN where they are wanted

    def between(self, first_ms: float, last_ms: float, margin_ms: float = 0.0) -> "Clip":
        """The labels in a span, at least one, with a margin of physiology around them."""
        first = min(int(np.searchsorted(self.time_ms, first_ms)), len(self.time_ms) - 1)
        rows = slice(first, max(first + 1, int(np.searchsorted(self.time_ms, last_ms, "right"))))
        time_ms = self.time_ms[rows]
        span = max(self.start_ms, time_ms[0] - margin_ms), min(self.end_ms, time_ms[-1] + margin_ms)
        return replace(self, start_ms=span[0], end_ms=span[1], time_ms=time_ms, labels=self.labels[rows])

    def at(self, time_ms: np.ndarray) -> "Clip":
        return replace(self, time_ms=time_ms, labels=interpolate(self.labels, self.time_ms, time_ms))

    def spread(self, count: int) -> "Clip":
        """At `count` evenly spaced times, the first and the last among them."""
        return self.at(np.linspace(self.time_ms[0], self.time_ms[-1], count))

    def every(self, stride_s: float) -> "Clip":
        return self.spread(int(np.ceil(self.duration_ms / (1000 * stride_s) - 1e-6)) + 1)

    def unlabelled(self) -> "Clip":
        return replace(self, labels=np.full_like(self.labels, np.nan))

    @property
    def duration_ms(self) -> float:
        return float(self.time_ms[-1] - self.time_ms[0])

    @cached_property
    def settled(self) -> "Clip":
        return self.between(self.time_ms[0] + UNSETTLED * self.duration_ms, np.inf)

    @cached_property
    def late(self) -> "Clip":
        """The end of the clip. Ratings start at neutral and take long to arrive, so it tells their level best."""
        return self.between(self.time_ms[-1] - LATE_MS, np.inf)

    @cached_property
    def level(self) -> np.ndarray:
        """The late rating, about neutral."""
        return self.late.labels.mean(0) - NEUTRAL


def as_clips(trials: Sequence[Trial], settings: Settings) -> list[Clip]:
    """Whole trials, each subject's scaled by that subject's own recordings among them."""
    clips = {}
    for places in grouped(range(len(trials)), lambda place: trials[place].subject).values():
        inputs = [trials[place].inputs for place in places]
        inputs = normalise(inputs) if settings.normalise else inputs
        for place, series, own in zip(places, inputs, traits(inputs) if settings.uses_cohort else inputs, strict=True):
            trial = trials[place]
            labels = np.full((len(trial.time_ms), 2), np.nan) if trial.labels is None else trial.labels
            clips[place] = Clip(
                int(trial.subject),
                int(trial.stimulus),
                trial.name,
                series,
                own,
                series.start_ms,
                series.end_ms,
                trial.time_ms,
                labels,
            )
    return [clips[place] for place in range(len(trials))]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_video(clips: Iterable[Clip]) -> dict[int, list[Clip]]:
    return grouped(clips, lambda clip: clip.video)


def by_subject(clips: Iterable[Clip]) -> dict[int, list[Clip]]:
    return grouped(clips, lambda clip: clip.subject)
