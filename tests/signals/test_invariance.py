"""A change of unit, rate or start leaves the tracks the same, and a pause costs nothing."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording
from epic_kit.signals.tracks import make_tracks
from epic_kit.signals.units import in_standard_units
from tests.signals.waves import body, bumps, clock, frame_of, noise, recording_of, responses, rhythm

pytestmark = [pytest.mark.filterwarnings("error")]
seeds = pytest.mark.parametrize("seed", range(8))
# What two clocks may differ by, in each track's unit.
TOLERANCES = {"heart_rate_bpm": 0.7, "heart_rate_variability_ms": 3, "pulse_transit_ms": 5, "pulse_amplitude": 0.15}
TOLERANCES |= {"breathing_rate_per_min": 0.3, "emg_zygo_envelope": 0.1, "temperature_change_c_per_min": 0.05}


def person(seed, rate):
    """The same random person at any rate."""
    rng, time = np.random.default_rng(seed), clock(60, rate)
    beats, tops = rhythm(rng.uniform(50, 110), 65, seed=seed), rhythm(rng.uniform(10, 24), 70, seed=seed)
    return {
        "ecg": bumps(time, beats, 0.012) + rng.uniform(0.1, 0.5) * bumps(time, beats + 0.25, 0.04) + noise(time, 0.003),
        "bvp": 35 + 3 * bumps(time, beats + 0.3, 0.08) + bumps(time, beats + 0.55, 0.1) + noise(time, 0.01),
        "gsr": rng.uniform(1, 30) + responses(time, rng.uniform(5, 55, 4)) / 2 + noise(time, 0.001),
        "rsp": 30 + np.cos(2 * np.pi * np.interp(time, tops, np.arange(len(tops)))) + noise(time, 0.002),
        "skt": rng.uniform(28, 35) + rng.uniform(-1, 1) * time / 60 + noise(time, 0.002),
        "emg_zygo": 7 + 3 * bumps(time, rng.uniform(5, 55, 2), 2) + noise(time, 0.01),
    }


def assert_close(tracks, expected, scale=1.0):
    tracks, expected = tracks.loc[12:50], expected.loc[12:50]
    assert expected.notna().all().all()
    for name in expected:
        assert tracks[name].to_numpy() == pytest.approx(expected[name], abs=scale * TOLERANCES.get(name, 0.05)), name


@seeds
def test_a_change_of_unit(seed):
    rng, sensors = np.random.default_rng(seed), person(seed, 250)
    gsr, skt = sensors["gsr"], sensors["skt"]
    choices = {
        "gsr": [("nS", 1e3 * gsr), ("S", 1e-6 * gsr), ("kΩ", 1e3 / gsr), ("ohm", 1e6 / gsr)],
        "skt": [("°F", 1.8 * skt + 32), ("K", skt + 273.15)],
        "ecg": [("uV", 1e3 * sensors["ecg"]), ("V", 1e-3 * sensors["ecg"]), ("", 2048 - 500 * sensors["ecg"])],
        "emg_zygo": [("mV", 1e-3 * sensors["emg_zygo"]), ("V", 1e-6 * sensors["emg_zygo"])],
    }
    gain = 10 ** rng.uniform(-6, 6)  # pulse and breathing stay in their own units
    signals = recording_of(250, **sensors | {name: gain * sensors[name] for name in ("bvp", "rsp")}).signals
    for name, units in choices.items():
        unit, values = units[seed % len(units)]
        signals[name] = [replace(signals[name][0], values=np.float32(values), unit=unit)]
    tracks = frame_of(in_standard_units(Recording(signals), "a.csv"))
    tracks[["pulse_amplitude", "breathing_depth"]] /= gain
    assert_close(tracks, frame_of(recording_of(250, **sensors)), scale=0.05)


@seeds
def test_a_change_of_each_sensors_rate(seed):
    rng, signals = np.random.default_rng(seed), {}
    for name, lowest in {"ecg": 100, "bvp": 50, "gsr": 16, "rsp": 10, "skt": 1, "emg_zygo": 50}.items():
        rate = lowest * (1500 / lowest) ** rng.random()
        signals |= recording_of(rate, **{name: person(seed, rate)[name]}).signals
    assert_close(frame_of(Recording(signals)), frame_of(recording_of(1000, **person(seed, 1000))))


@seeds
def test_a_change_of_start(seed):
    rng, sensors = np.random.default_rng(seed), person(seed, 250)
    expected = frame_of(recording_of(250, **sensors))
    start_ms = [-5000, 0.37, 1.7e12, 86_400_000][seed % 4] + rng.integers(1000)
    assert_close(frame_of(recording_of(250, start_ms, **sensors)), expected, scale=0.01)
    signals = recording_of(250, skt=sensors.pop("skt")).signals  # the others are switched on later, one by one
    for name, wave in sensors.items():
        late = rng.integers(250)
        signals |= recording_of(250, 4.0 * late, **{name: wave[late:]}).signals
    assert_close(frame_of(Recording(signals)), expected)


def peak_bytes(recording):
    make_tracks(recording_of(100, **body(clock(5, 100))))  # which imports what it needs
    tracemalloc.start()
    try:
        make_tracks(recording)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_pause_is_a_gap_and_takes_no_samples():
    sensors = person(0, 1000)
    first, second = (recording_of(1000, start_ms, **sensors).signals for start_ms in (0, 15 * 3_600_000))
    recording = Recording({name: first[name] + second[name] for name in sensors})
    tracks, alone = frame_of(recording), frame_of(Recording(first))
    assert tracks.loc[60.1:53_999.9].isna().all().all()
    pd.testing.assert_frame_equal(tracks.loc[:60], alone)
    np.testing.assert_allclose(tracks.loc[54_000:], alone, rtol=1e-4, atol=1e-4)
    assert peak_bytes(recording) < 25e6  # one sensor across the pause would take 216 MB


def test_a_long_recording_needs_less_memory_than_its_samples():
    sensors = {name: np.resize(np.float32(wave[:48_000]), 3_600_000) for name, wave in body(clock()).items()}
    assert peak_bytes(recording_of(1000, **sensors)) < 0.4 * sum(wave.nbytes for wave in sensors.values())


def test_sensors_on_different_clocks_are_refused_at_once():
    signals = recording_of(4, gsr=np.ones(9)).signals | recording_of(4, 1.7e12, skt=np.ones(9)).signals
    with pytest.raises(EpicError, match="the limit is 31"):
        make_tracks(Recording(signals))


def test_skin_conductance_needs_no_slow_import():
    script = """if True:
        import sys, numpy as np
        from epic_kit.core.series import Recording, Signal
        from epic_kit.signals.tracks import make_tracks
        make_tracks(Recording({"gsr": [Signal(0, 20, np.float32(5 + np.sin(np.arange(999) / 99)))]}))
        assert not {"scipy.signal", "scipy.ndimage", "matplotlib"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
