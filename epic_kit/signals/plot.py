"""A picture of a recording: each signal with the beats, tracks and gaps that were found in it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from epic_kit.core.series import Recording, Series, Signal
from epic_kit.signals.heart import ecg_beats, pulse_beats
from epic_kit.signals.sensor import STEP_MS, TRACK_HZ, runs
from epic_kit.signals.slow import breaths
from epic_kit.signals.tracks import gaps_by_sensor, make_tracks, tracks_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = 3000  # a signal with more samples is drawn as the range of each column
MOST_MARKS = 600  # more beats than this would hide their signal, and are marked in the close-up only
SIGNAL, TRACK, BEAT, GAP, CLOSE_UP = "#333333", "#0072b2", "#d55e00", "#f6d3d3", "#009e73"
EVENTS = {"ecg": ecg_beats, "bvp": pulse_beats, "rsp": breaths}


def plot_recording(recording: Recording, path: Path | str, tracks: Series | None = None) -> None:
    """Write a PNG with a row for each signal and each track. Beside each signal is a close-up of some seconds.

    `tracks` are those that `make_tracks` gave for this recording, if they are at hand.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    tracks = make_tracks(recording) if tracks is None else tracks
    rows = _rows(recording, tracks)
    sensor_gaps = gaps_by_sensor(tracks, recording.signals)
    span_ms = max(recording.end_ms - recording.start_ms, STEP_MS)
    unit, unit_ms = ("minutes", 60_000) if span_ms > 1_200_000 else ("seconds", 1000)
    with style.context(["default", {"text.parse_math": False, "font.size": 8, "axes.titlelocation": "left"}]):
        height = 1.15 * len(rows) + 0.8
        figure = Figure((16, height))
        margins = {"left": 0.045, "right": 0.985, "top": 1 - 0.6 / height, "bottom": 0.5 / height}
        grid = figure.add_gridspec(len(rows), 2, width_ratios=(4, 1), hspace=0.65, wspace=0.1, **margins)
        for row, (name, is_signal) in enumerate(rows):
            whole = _Panel(figure.add_subplot(grid[row, 0]), recording.start_ms, unit_ms)
            gaps = sensor_gaps.get(name, np.zeros(len(tracks), bool)) if is_signal else np.isnan(tracks[name])
            if is_signal:
                close = _Panel(figure.add_subplot(grid[row, 1]), recording.start_ms, 1000)
                _draw_sensor(whole, close, name, recording.signals[name], tracks, gaps)
            else:
                whole.axes.plot(whole.at(tracks.time_ms), tracks[name], color=TRACK, linewidth=1)
                whole.axes.set_title(f"{name}: {gaps.mean():.0%} gaps", color=TRACK, fontsize=9)
            whole.frame(recording.start_ms, recording.start_ms + span_ms, tracks, gaps)
        whole.axes.set_xlabel(f"{unit} from the start")
        legend = "Red shading marks gaps, orange dots trusted beats and breaths, and a green bar the close-up."
        figure.suptitle(legend, y=1 - 0.1 / height)
        figure.savefig(path, format="png", dpi=100)


def _rows(recording: Recording, tracks: Series) -> list[tuple[str, bool]]:
    """Each row's name and whether it is a signal. A track comes after the last signal that feeds it."""
    feeders = {track: sensor for sensor in recording.signals for track in tracks_of(sensor)}
    rows = []
    for sensor in recording.signals:
        rows += [(sensor, True), *((track, False) for track in tracks.names if feeders.get(track) == sensor)]
    return rows + [(track, False) for track in tracks.names if track not in feeders]


class _Panel:
    """Axes whose time runs from the recording's start, in some unit."""

    def __init__(self, axes: Axes, start_ms: float, unit_ms: float) -> None:
        self.axes, self.start_ms, self.unit_ms = axes, start_ms, unit_ms

    def at(self, time_ms: np.ndarray | list[float]) -> np.ndarray:
        return (np.asarray(time_ms) - self.start_ms) / self.unit_ms

    def frame(self, from_ms: float, to_ms: float, tracks: Series, gaps: np.ndarray) -> None:
        """Show this span of time, with its gaps shaded."""
        edges = self.at(tracks.start_ms + (runs(gaps) - 0.5) * STEP_MS)
        bars = [(first, stop - first) for first, stop in edges]
        self.axes.broken_barh(bars, (0, 1), transform=self.axes.get_xaxis_transform(), facecolor=GAP, zorder=0)
        self.axes.set_xlim(*self.at([from_ms, to_ms]))
        self.axes.ticklabel_format(useOffset=False)

    def signals(self, stretches: list[Signal], from_ms: float, to_ms: float, tracks: Series, gaps: np.ndarray) -> None:
        """Draw this span of the signals, to the scale of what is no gap: a sentinel would flatten the rest."""
        extremes = []
        for signal in stretches:
            first, stop = _samples_at(signal, np.array([from_ms, to_ms]))
            size = max(1, int((to_ms - from_ms) / 1000 * signal.rate_hz / COLUMNS))
            starts, values = np.arange(0, stop + 1 - first, size), signal.values[first : stop + 1]
            if signal.end_ms >= from_ms and signal.start_ms <= to_ms:
                time_ms = np.repeat(signal.start_ms + (first + starts) * 1000 / signal.rate_hz, 2)
                line = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]).ravel()
                self.axes.plot(self.at(time_ms), line, color=SIGNAL, linewidth=0.6)
                extremes.append(line[np.isfinite(line) & ~gaps[tracks.step_at(time_ms)]])
        if len(shown := np.concatenate([np.empty(0), *extremes])):
            low, high = np.quantile(shown, [0.005, 0.995])
            if high > low:
                self.axes.set_ylim(low - 0.2 * (high - low), high + 0.2 * (high - low))

    def marks(self, time_ms: np.ndarray, heights: np.ndarray) -> None:
        self.axes.plot(self.at(time_ms), heights, ".", color=BEAT, markersize=4)


def _draw_sensor(
    whole: _Panel, close: _Panel, name: str, stretches: list[Signal], tracks: Series, gaps: np.ndarray
) -> None:
    facts = [f"{stretches[0].rate_hz:.5g} Hz", stretches[0].unit, f"{gaps.mean():.0%} gaps"]
    whole.signals(stretches, tracks.start_ms, tracks.end_ms + STEP_MS, tracks, gaps)
    # The close-up lies around the middle one of the steps that are no gap.
    steps = np.flatnonzero(~gaps | gaps.all())
    reach_ms = 4000 if name in ("ecg", "bvp") or name.startswith("emg") else 15_000
    middle_ms = tracks.start_ms + steps[len(steps) // 2] * STEP_MS
    span_ms = [max(middle_ms - reach_ms, tracks.start_ms), min(middle_ms + reach_ms, tracks.end_ms + STEP_MS)]
    close.signals(stretches, span_ms[0], span_ms[1], tracks, gaps)
    close.frame(span_ms[0], span_ms[1], tracks, gaps)
    close.axes.locator_params("x", nbins=4)
    close.axes.set_title("close-up, in seconds", color=CLOSE_UP, fontsize=9)
    whole.axes.plot(whole.at(span_ms), [0, 0], "|-", color=CLOSE_UP, transform=whole.axes.get_xaxis_transform(), lw=4)
    if name in EVENTS:
        time_ms, heights = np.concatenate([_trusted_events(name, signal, tracks) for signal in stretches], axis=1)
        facts.append(f"{len(time_ms)} {'breaths' if name == 'rsp' else 'beats'}")
        near = (time_ms >= span_ms[0]) & (time_ms <= span_ms[1])
        close.marks(time_ms[near], heights[near])
        if len(time_ms) <= MOST_MARKS:
            whole.marks(time_ms, heights)
    whole.axes.set_title(f"{name}: {', '.join(filter(None, facts))}", fontweight="bold", fontsize=9)


def _trusted_events(name: str, signal: Signal, tracks: Series) -> np.ndarray:
    """[2, events]: the time of each beat or breath that bounds a trusted interval, and the signal's value there."""
    steps = signal.covers(tracks.start_ms, TRACK_HZ, len(tracks))
    if steps.start == steps.stop:
        return np.empty((2, 0))
    events = EVENTS[name](signal, tracks.start_ms + STEP_MS * np.arange(steps.start, steps.stop))
    trusted = np.flatnonzero(np.isfinite(events.intervals_s))
    time_ms = signal.start_ms + 1000 * events.time_s[np.union1d(trusted, trusted + 1)]
    return np.stack([time_ms, signal.values[_samples_at(signal, time_ms)]])


def _samples_at(signal: Signal, time_ms: np.ndarray) -> np.ndarray:
    return np.rint((time_ms - signal.start_ms) * signal.rate_hz / 1000).clip(0, len(signal.values) - 1).astype(int)
