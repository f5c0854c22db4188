"""Beats and breaths: events, and the tracks that follow from the intervals between them."""

from dataclasses import dataclass

import numpy as np

from epic_kit.signals.sensor import TRACK_HZ, Sensor, local_share, runs


@dataclass(frozen=True)
class Events:
    sensor: Sensor
    time_s: np.ndarray  # [events], from the sensor's first sample
    intervals_s: np.ndarray  # [events - 1], NaN where not to be trusted
    sizes: np.ndarray  # [events - 1], the wave's height over each interval

    @classmethod
    def none(cls, sensor: Sensor) -> "Events":
        return cls(sensor, np.empty(0), np.empty(0), np.empty(0))

    def track(self, per_interval: np.ndarray) -> np.ndarray:
        """A track from one value per interval. It is a gap outside the trusted intervals and where a value is NaN."""
        known = np.isfinite(per_interval) & np.isfinite(self.intervals_s)
        if not known.any():
            return np.full(self.sensor.steps, np.nan)
        middle_s = (self.time_s[1:] + self.time_s[:-1]) / 2
        track = np.interp(self.sensor.time_s, middle_s[known], per_interval[known])
        covered = np.concatenate([[False], known, [False]])[np.searchsorted(self.time_s, self.sensor.time_s)]
        return self.sensor.marked(np.where(covered, track, np.nan))

    def rate_per_min(self) -> np.ndarray:
        return self.track(60 / self.intervals_s)


def around(values: np.ndarray, at: np.ndarray, reach: int) -> np.ndarray:
    """[len(at), 2 * reach + 1]"""
    return values.take(at[:, None] + np.arange(-reach, reach + 1), mode="clip")


def local_quantile(values: np.ndarray, size: int, share: float = 0.5) -> np.ndarray:
    """A quantile of the nearest `size` values; near an end, of the first or the last so many."""
    size = min(size, len(values))
    firsts = np.minimum(np.maximum(np.arange(len(values)) - size // 2, 0), len(values) - size)
    return np.sort(values[firsts[:, None] + np.arange(size)])[:, round(share * (size - 1))] if size else values


def between_samples(wave: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Peaks placed between the samples, by a parabola through each."""
    before, top, after = around(wave, peaks, 1).T
    return peaks + (0.5 * (before - after) / np.minimum(before - 2 * top + after, -1e-30)).clip(-0.49, 0.49)


def unbroken_intervals(sensor: Sensor, event_s: np.ndarray) -> np.ndarray:
    """Seconds between events; NaN where a gap could hide another event, or has cut into one of the two."""
    ends_s, gaps_so_far = sensor.time_s + 0.5 / TRACK_HZ, np.cumsum(sensor.gaps)
    before, after = (np.interp(event_s + margin_s, ends_s, gaps_so_far) for margin_s in (-0.2, 0.2))
    return np.where(after[1:] > before[:-1], np.nan, np.diff(event_s))


def in_a_row(trusted: np.ndarray, fewest: int) -> np.ndarray:
    """`trusted` without its runs that are shorter than `fewest`."""
    trusted = trusted.copy()
    for first, stop in runs(trusted):
        trusted[first:stop] = stop - first >= fewest
    return trusted


def no_accident(trusted: np.ndarray, regular: np.ndarray, long_run: int) -> np.ndarray:
    """`trusted` without the short runs that chance leaves among irregular events."""
    return in_a_row(trusted, long_run) | (trusted & (local_share(regular, 10) > 0.7))
