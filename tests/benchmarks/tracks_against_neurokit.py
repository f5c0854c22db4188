"""Compare heart rate and speed with NeuroKit2: `python tests/benchmarks/tracks_against_neurokit.py FILE...`.

Each file needs an `ecg` column. Install `neurokit2` first.
"""

import sys
import timeit
from functools import partial
from pathlib import Path

import neurokit2 as nk
import numpy as np

from epic_kit.io.recording import read_recording
from epic_kit.signals.tracks import make_tracks

PROCESS = {"ecg": nk.ecg_process, "bvp": nk.ppg_process, "gsr": nk.eda_process, "rsp": nk.rsp_process}


def process(recording):
    rate = round(recording.rate_hz)
    return [PROCESS[name](recording[name].astype(float), rate) for name in recording.names if name in PROCESS]


def heart_rate_alone(recording):
    """NeuroKit2's shortest way to a heart rate."""
    rate = round(recording.rate_hz)
    _, peaks = nk.ecg_peaks(nk.ecg_clean(recording["ecg"].astype(float), rate), rate)
    return nk.signal_rate(peaks, rate, len(recording))


def milliseconds(function, recording):
    return 1000 * min(timeit.repeat(partial(function, recording), number=1, repeat=5))


for path in map(Path, sys.argv[1:]):
    recording, ecg = read_recording(path), read_recording(path, ("ecg",))
    tracks = make_tracks(recording)
    theirs = np.interp(tracks.time_ms, recording.time_ms, process(ecg)[0][0]["ECG_Rate"])
    print(
        f"{path.name}: median difference {np.nanmedian(np.abs(tracks['heart_rate_bpm'] - theirs)):.2f} bpm;"
        f" all sensors {milliseconds(make_tracks, recording):.1f} ms against {milliseconds(process, recording):.0f};"
        f" heart rate alone {milliseconds(make_tracks, ecg):.1f} ms against {milliseconds(heart_rate_alone, ecg):.1f}"
    )
