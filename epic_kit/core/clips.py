"""Clips: the stretches of trials whose ratings are known, or wanted. They are what every model reads."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from epic_kit.core.series import Series, interpolate

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Clip:
    subject: str
    stimulus: str
    name: str
    inputs: Series  # tracks or raw sensors, on the subject's own scale
    features: Series  # each input's local level and restlessness
    time_ms: np.ndarray  # [k]
    labels: np.ndarray  # [k, targets] on the standard scale, where 0 is neutral; NaN where they are wanted
    rated_once: bool = False

    @property
    def elapsed_ms(self) -> np.ndarray:
        """The labels' times, from the start of the physiology."""
        return self.time_ms - self.inputs.start_ms

    @property
    def recorded_ms(self) -> float:
        return self.inputs.end_ms - self.inputs.start_ms

    @property
    def rated_ms(self) -> float:
        return float(self.time_ms[-1] - self.time_ms[0])

    def between(self, first_ms: float, last_ms: float) -> "Clip":
        """Only the labels in a span, but at least one."""
        first = min(int(np.searchsorted(self.time_ms, first_ms)), len(self.time_ms) - 1)
        rows = slice(first, max(first + 1, int(np.searchsorted(self.time_ms, last_ms, "right"))))
        return replace(self, time_ms=self.time_ms[rows], labels=self.labels[rows])

    def cropped(self, before_ms: float, after_ms: float) -> "Clip":
        """With only this much physiology before the first label and after the last."""
        span_ms = np.array([self.time_ms[0] - before_ms, self.time_ms[-1] + after_ms])
        first, last = self.inputs.step_at(span_ms.clip(self.inputs.start_ms, self.inputs.end_ms))

        def crop(series: Series) -> Series:
            start_ms = series.start_ms + first * 1000 / series.rate_hz
            return Series(start_ms, series.rate_hz, series.names, series.values[first : last + 1])

        return replace(self, inputs=crop(self.inputs), features=crop(self.features))

    def spread(self, count: int) -> "Clip":
        """Only `count` evenly spaced labels, the first and the last among them. Some repeat if there are fewer."""
        rows = np.linspace(0, len(self.time_ms) - 1, count).round().astype(int)
        return replace(self, time_ms=self.time_ms[rows], labels=self.labels[rows])

    def every(self, stride_s: float) -> "Clip":
        """At evenly spaced times, at most `stride_s` apart, but not where nothing is rated."""
        count = int(np.ceil(self.rated_ms / (1000 * stride_s) - 1e-6)) + 1
        time_ms = np.linspace(self.time_ms[0], self.time_ms[-1], count)
        after = np.searchsorted(self.time_ms, time_ms).clip(max=len(self.time_ms) - 1)
        nearest_ms = np.minimum(np.abs(self.time_ms[after] - time_ms), np.abs(time_ms - self.time_ms[after - 1]))
        time_ms = time_ms[nearest_ms <= 1000 * stride_s]
        return replace(self, time_ms=time_ms, labels=interpolate(self.labels, self.time_ms, time_ms))

    def unlabelled(self) -> "Clip":
        return replace(self, labels=np.full_like(self.labels, np.nan))

    def level(self, last_s: float) -> np.ndarray:
        """The mean rating at the end. Ratings start at neutral and arrive slowly, so it tells their level best."""
        return self.labels[np.searchsorted(self.time_ms, self.time_ms[-1] - 1000 * last_s) :].mean(0)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_stimulus(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    return grouped(clips, lambda clip: clip.stimulus)


def by_subject(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    return grouped(clips, lambda clip: clip.subject)
