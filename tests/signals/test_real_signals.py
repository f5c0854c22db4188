"""Real recordings and files of known faults, where EPIC_TEST_DATA has them."""

import numpy as np
import pandas as pd
import pytest

from epic_kit.core.constants import SENSORS
from tests.signals.waves import tracks_of


@pytest.fixture
def found(real_data):
    def find(name):
        if not (real_data / name).exists():
            pytest.skip(f"EPIC_TEST_DATA has no {name}")
        return real_data / name

    return find


def tracks_in(path, every=1):
    table = pd.read_csv(path)[::every]
    return tracks_of(1000 / table.time.diff().median(), **{name: table[name] for name in SENSORS if name in table})


@pytest.mark.parametrize(
    ("name", "track", "right", "gaps"),
    [
        ("bvp_second_wave_doubled", "heart_rate_bpm", 89.6, 0),
        ("bvp_real_second_wave", "heart_rate_bpm", 58.9, 0.05),
        ("bvp_real_second_wave", "heart_rate_variability_ms", 65, 0.05),
        ("ecg_empty_start", "heart_rate_bpm", 69.7, 1 / 3),
        ("gsr_contact_lost", "gsr_tonic_us", 5, 5 / 120),
        ("rsp_shallow_minute", "breathing_rate_per_min", 15, 0),
    ],
)
def test_faults_give_the_right_value(found, name, track, right, gaps):
    values = tracks_in(found(f"faults/{name}.csv"))[track]
    assert values.median() == pytest.approx(right, rel=0.05 if "variability" in track else 0.005)
    assert values.isna().mean() == pytest.approx(gaps, abs=0.03)


@pytest.mark.parametrize("name", ["ecg_300bpm", "gsr_negative", "rsp_drift_only"])
def test_faults_that_are_all_gap(found, name):
    assert tracks_in(found(f"faults/{name}.csv")).isna().all().all()


def test_lost_contact_and_sentinels_do_not_bleed(found):
    assert tracks_in(found("faults/gsr_contact_lost.csv")).gsr_rise_us_per_s.max() == pytest.approx(0.82, abs=0.01)
    difference = tracks_in(found("faults/gsr_sentinel.csv")) - tracks_in(found("faults/clean.csv"))
    assert difference.abs().max().max() < 0.02


def test_real_ecg_at_50_hz(found):
    path = found("waveforms/ecg_1khz.csv")
    difference = (tracks_in(path, every=20) - tracks_in(path)).heart_rate_bpm.loc[3:47]
    assert (difference.abs() < 2).mean() > 0.95


def test_a_real_wrist(found):
    conductance = np.loadtxt(found("devices/empatica_e4/EDA.csv"), skiprows=2)
    tonic = tracks_of(4, gsr=conductance).gsr_tonic_us
    assert tonic.median() == pytest.approx(0.086, abs=0.001)
    assert tonic.isna().mean() < 0.03


def test_real_skin_conductance_has_no_gaps(found):
    paths = sorted(found("data/scenario_1").glob("*/physiology/*.csv"))
    assert paths
    assert [path for path in paths if tracks_in(path).filter(like="gsr").isna().any().any()] == []
