import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from epic_kit.core.series import Recording, Signal
from epic_kit.signals import plot
from epic_kit.signals.tracks import make_tracks, ready_track
from tests.signals.waves import body, clock, during, recording_of


def pixels(recording, path, tracks=None):
    """How many pixels show gaps, beats and tracks."""
    plot.plot_recording(recording, path, tracks)
    picture = imread(path)[..., :3]
    return [np.sum(np.abs(picture - to_rgb(colour)).max(-1) < 0.01) for colour in (plot.GAP, plot.BEAT, plot.TRACK)]


def test_the_picture_shows_beats_tracks_and_gaps(tmp_path):
    time = clock(rate=100)
    wave = body(time)["ecg"]
    gaps, beats, tracks = pixels(recording_of(100, ecg=wave), tmp_path / "a.partial")
    broken = pixels(recording_of(100, ecg=np.where(during(time, 0, 25), -999, wave)), tmp_path / "b.png")
    assert broken[0] > 5 * gaps
    assert 0 < broken[1] < 0.8 * beats
    assert 0 < broken[2] < tracks


def test_dead_sensors_pauses_and_any_name_are_drawn(tmp_path):
    name, time = r"$\cost$", clock(rate=4)
    signals = {
        "bvp": [Signal(0, 64, np.full(1, np.nan, np.float32))],
        name: [Signal(start_ms, 4, np.float32(np.sin(time))) for start_ms in (0, 15 * 3_600_000)],
    }
    recording = Recording(signals)
    gaps, beats, _ = pixels(recording, tmp_path / "a.png", make_tracks(recording, [ready_track(name)]))
    assert (gaps > 100_000, beats) == (True, 0)
