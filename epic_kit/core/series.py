"""Signals on a regular clock."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Series:
    """Named columns sampled at one rate: a recording's sensors, or the tracks made from them. NaN marks a gap."""

    start_ms: float
    rate_hz: float
    names: tuple[str, ...]
    values: np.ndarray  # [steps, len(names)] float32, in either memory order

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def with_columns(self, names: tuple[str, ...]) -> "Series":
        """With exactly these columns, of which those that it lacks are gaps."""
        if names == self.names:
            return self
        values = np.full((len(self), len(names)), np.nan, np.float32)
        for name in set(names) & set(self.names):
            values[:, names.index(name)] = self[name]
        return Series(self.start_ms, self.rate_hz, names, values)

    @property
    def time_ms(self) -> np.ndarray:
        return self.start_ms + np.arange(len(self)) * (1000 / self.rate_hz)

    def step_at(self, time_ms: np.ndarray | float) -> np.ndarray:
        """The nearest step to each time, within the series."""
        steps = np.rint((np.asarray(time_ms) - self.start_ms) * (self.rate_hz / 1000))
        return steps.astype(np.int64).clip(0, len(self) - 1)

    def at(self, time_ms: np.ndarray) -> np.ndarray:
        return self.values[self.step_at(time_ms)]

    @property
    def end_ms(self) -> float:
        return self.start_ms + (len(self) - 1) * (1000 / self.rate_hz)


def interpolate(values: np.ndarray, from_ms: np.ndarray, to_ms: np.ndarray) -> np.ndarray:
    """Interpolate the columns of `values` [len(from_ms), columns], holding the first and last rows beyond them."""
    return np.stack([np.interp(to_ms, from_ms, column) for column in values.T], axis=1)


@dataclass(frozen=True)
class Signal:
    """One sensor's samples on a regular clock. NaN marks a gap."""

    start_ms: float
    rate_hz: float
    values: np.ndarray  # [samples] float32
    unit: str = ""  # empty where the file does not say

    @property
    def end_ms(self) -> float:
        return self.start_ms + (len(self.values) - 1) * (1000 / self.rate_hz)

    @property
    def time_ms(self) -> np.ndarray:
        return self.start_ms + np.arange(len(self.values)) * (1000 / self.rate_hz)

    def covers(self, start_ms: float, rate_hz: float, steps: int) -> slice:
        """The steps of another clock that lie within the signal, or within half a step or sample of its ends."""
        reach = max(0.5, 0.5 * rate_hz / self.rate_hz) - 1e-3
        first = math.ceil((self.start_ms - start_ms) * rate_hz / 1000 - reach)
        last = math.floor((self.end_ms - start_ms) * rate_hz / 1000 + reach)
        return slice(min(max(first, 0), steps), min(max(last + 1, 0), steps))


@dataclass(frozen=True)
class Recording:
    """Sensors that share a clock, each at its own rate and from its own start."""

    signals: dict[str, list[Signal]]  # by sensor, its stretches in order: a long pause starts a new one

    @classmethod
    def of(cls, series: Series) -> "Recording":
        return cls({name: [Signal(series.start_ms, series.rate_hz, series[name])] for name in series.names})

    @property
    def start_ms(self) -> float:
        return min(stretches[0].start_ms for stretches in self.signals.values())

    @property
    def end_ms(self) -> float:
        return max(stretches[-1].end_ms for stretches in self.signals.values())
