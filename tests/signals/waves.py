"""Simulated sensors whose right tracks are known."""

import numpy as np
import pandas as pd

from epic_kit.core.constants import SENSORS
from epic_kit.core.series import Recording, Signal
from epic_kit.signals.tracks import make_tracks


def clock(seconds=50, rate=1000):
    return np.arange(round(seconds * rate) + 1) / rate


def bumps(time, at, width, heights=1.0):
    wave = np.zeros(len(time))
    for centre, height in zip(at, np.resize(heights, len(at)), strict=True):
        near = slice(*np.searchsorted(time, [centre - 8 * width, centre + 8 * width]))
        wave[near] += height * np.exp(-0.5 * ((time[near] - centre) / width) ** 2)
    return wave


def noise(time, size=1.0, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(time))


def ecg(time, beats):
    return 0.8 + bumps(time, beats, 0.01) + 0.25 * bumps(time, np.add(beats, 0.25), 0.04) + noise(time, 0.01)


def body(time):
    beats = np.arange(0.4, 52, 0.8)
    return {
        "ecg": ecg(time, beats),
        "bvp": 35 + 3 * bumps(time, beats + 0.3, 0.08) + bumps(time, beats + 0.58, 0.1) + noise(time, 0.05),
        "gsr": 10 + 0.01 * time + bumps(time, [20], 1.5) + noise(time, 0.01),
        "rsp": 30 + 2 * np.sin(2 * np.pi * time / 4) + noise(time, 0.02),
        "skt": 30 + time / 120 + noise(time, 0.005),
    } | {name: 7 + 3 * bumps(time, [30], 2) + noise(time, 0.1) for name in SENSORS[5:]}


def rhythm(per_min, seconds=60, sway=0.025, seed=0):
    """The times of beats or breaths whose intervals vary as living ones do."""
    count = np.arange(seconds * per_min / 50 + 3)
    return np.cumsum(60 / per_min * (1 + sway * np.sin(count * 94 / per_min) + noise(count, sway / 3, seed))) - 1


def responses(time, at):
    """Skin conductance responses of height 1, which rise in 1.5 s and recover slowly."""
    since = (time[:, None] - at).clip(0)
    return 1.8 * (np.exp(-since / 4) - np.exp(-since / 0.75)).sum(1)


def during(time, first, stop):
    return (time >= first) & (time < stop)


def recording_of(rate, start_ms=0.0, **sensors):
    return Recording({name: [Signal(start_ms, rate, np.float32(wave))] for name, wave in sensors.items()})


def frame_of(recording, extractors=()):
    """The tracks, by seconds from the start."""
    tracks = make_tracks(recording, extractors)
    assert not np.isinf(tracks.values).any()
    return pd.DataFrame(tracks.values, np.arange(len(tracks)) / 5, list(tracks.names))


def tracks_of(rate=1000, **sensors):
    return frame_of(recording_of(rate, **sensors))


def assert_follows(rate, events, known=0.95, within=0.06):
    """The track is the events' rate wherever it is no gap, and is no gap for this share of its steps."""
    right = np.interp(rate.index, (events[1:] + events[:-1]) / 2, 60 / np.diff(events))
    assert not ((rate / right - 1).abs() > within).any()
    assert rate.notna().mean() >= known
