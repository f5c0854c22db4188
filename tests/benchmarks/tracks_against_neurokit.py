"""Compare the tracks with NeuroKit2's cleaning, peaks and rates, on samples that are in memory already.

    python tests/benchmarks/tracks_against_neurokit.py FILE...     # recordings of your own
    python tests/benchmarks/tracks_against_neurokit.py --hours 8   # eight simulated sensors at 1 kHz

Install `neurokit2` first. The times are the processor's, and leave out the imports.
"""

import argparse
import resource
import sys
import time
import timeit
from functools import partial

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.series import Recording, Signal
from epic_kit.io.recording import read_recording
from epic_kit.signals.tracks import make_tracks


def simulated(seconds):
    """A minute of each sensor, over and over."""
    rng, time_s = np.random.default_rng(0), np.arange(60_000) / 1000
    breath = np.sin(2 * np.pi * time_s / 4)

    def beat(phase, width):
        return np.exp(-0.5 * (((1.2 * time_s + 0.02 * breath - phase + 0.5) % 1 - 0.5) / width) ** 2)

    slow = np.sin(2 * np.pi * time_s / 30)
    minute = {"ecg": beat(0, 0.012) + 0.25 * beat(0.3, 0.05), "bvp": 35 + 3 * beat(0.3, 0.1) + beat(0.65, 0.12)}
    minute |= {"gsr": 10 + slow, "rsp": 30 + 2 * breath, "skt": 30 + 0.05 * slow} | dict.fromkeys(SENSORS[5:], 7 + slow)
    noisy = {name: np.float32(wave + rng.normal(0, 0.01, len(wave))) for name, wave in minute.items()}
    return Recording({name: [Signal(0, 1000, np.resize(wave, round(1000 * seconds)))] for name, wave in noisy.items()})


def neurokit(recording):
    """NeuroKit2's shortest way to such tracks. Returns the ECG's rate at each sample, if there is one."""
    import neurokit2 as nk

    heart_bpm = None
    for name, [signal] in recording.signals.items():
        wave, rate = signal.values.astype(float), round(signal.rate_hz)
        if name == "ecg":
            heart_bpm = nk.signal_rate(nk.ecg_findpeaks(nk.ecg_clean(wave, rate), rate)["ECG_R_Peaks"], rate, len(wave))
        elif name == "bvp":
            nk.signal_rate(nk.ppg_findpeaks(nk.ppg_clean(wave, rate), rate)["PPG_Peaks"], rate, len(wave))
        elif name == "rsp":
            nk.signal_rate(nk.rsp_findpeaks(nk.rsp_clean(wave, rate), rate)["RSP_Troughs"], rate, len(wave))
        elif name == "gsr":
            nk.eda_phasic(nk.eda_clean(wave, rate), rate)
        elif name.startswith("emg") and rate > 200:
            nk.emg_clean(wave, rate)
    return heart_bpm


def cost_ms(function, recording, repeat):
    return 1000 * min(timeit.repeat(partial(function, recording), timer=time.process_time, number=1, repeat=repeat))


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*")
    parser.add_argument("--hours", type=float)
    arguments = parser.parse_args()
    if arguments.hours:
        recording = simulated(3600 * arguments.hours)
        make_tracks(simulated(60))
        print(f"epic-kit: {cost_ms(make_tracks, recording, 1) / 1000:.1f} s, peak {peak_gb():.2f} GB", flush=True)
        neurokit(simulated(60))
        print(f"NeuroKit2: {cost_ms(neurokit, recording, 1) / 1000:.1f} s, peak {peak_gb():.2f} GB")
    for path in arguments.files:
        recording = read_recording(path)
        line = f"{path}: {cost_ms(make_tracks, recording, 9):.1f} ms against {cost_ms(neurokit, recording, 9):.1f}"
        if "ecg" in recording.signals:
            tracks = make_tracks(recording)
            theirs = np.interp(tracks.time_ms, recording.signals["ecg"][0].time_ms, neurokit(recording))
            difference = np.nanmedian(np.abs(tracks["heart_rate_bpm"] - theirs))
            line += f"; heart rates differ by a median of {difference:.2f} bpm"
        print(line)


if __name__ == "__main__":
    main()
