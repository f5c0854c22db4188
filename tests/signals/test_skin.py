import numpy as np
import pytest

from tests.signals.waves import clock, during, noise, responses, tracks_of

pytestmark = pytest.mark.filterwarnings("error")


def skin(time, level_us):
    return level_us * (1 + 0.15 * responses(time, [20, 85]) + noise(time, 0.0005))


def assert_only_a_gap(rate, broken, whole, span):
    tracks, clean = tracks_of(rate, gsr=broken), tracks_of(rate, gsr=whole)
    assert tracks.loc[span[0] + 0.2 : span[1] - 0.3].isna().all().all()
    assert tracks[~during(tracks.index, span[0] - 3, span[1] + 3)].notna().all().all()
    assert (tracks - clean).abs().max().max() < 0.02 * whole.min()


@pytest.mark.parametrize("span", [(55, 60), (55, 55.25), (0, 10), (105, 121), (40, 75)])
@pytest.mark.parametrize(("rate", "level_us"), [(4, 5), (4, 0.05), (100, 30)])
@pytest.mark.parametrize("share", [-1, 0, 0.004, 0.05, 0.5])
def test_lost_contact_is_a_gap_that_does_not_bleed(rate, level_us, span, share):
    time = clock(120, rate)
    whole = skin(time, level_us)
    assert_only_a_gap(rate, np.where(during(time, *span), share * whole, whole), whole, span)


@pytest.mark.parametrize("left_us", [0, 0.02, 0.3])
@pytest.mark.parametrize("span", [(55, 60), (0, 10), (50, 125)])
def test_contact_that_fades_and_returns(left_us, span):
    time = clock(120, 20)
    whole, off = skin(time, 5), np.interp(time, [span[0] - 1, *span, span[1] + 1], [0, 1, 1, 0])
    broken = whole * (1 - off) + off * left_us * (1 + noise(time, 0.01))
    assert_only_a_gap(20, broken, whole, span)


@pytest.mark.parametrize("level_us", [0.05, 5])
def test_a_press_on_the_electrode_is_no_response(level_us):
    time = clock(120, 4)
    whole = skin(time, level_us)
    assert_only_a_gap(4, np.where(during(time, 55, 60), 5 * whole, whole), whole, (55, 60))


@pytest.mark.parametrize(("level_us", "height_us"), [(0.05, 0.01), (0.05, 0.3), (1, 2), (30, 10)])
@pytest.mark.parametrize("rate", [1, 4, 100])
def test_small_levels_and_large_responses_are_signals(rate, level_us, height_us):
    time = clock(120, rate)
    tracks = tracks_of(rate, gsr=level_us + height_us * responses(time, [60]) + noise(time, 0.001))
    assert tracks.notna().all().all()
    assert tracks.gsr_tonic_us[20] == pytest.approx(level_us, rel=0.02)
    assert tracks.gsr_rise_us_per_s.idxmax() == pytest.approx(60.5, abs=0.6)


def test_a_wrist_that_is_noisy_or_rounded_is_a_signal():
    time = clock(200, 4)
    for wrist in (0.05 + noise(time, 0.005), (0.05 + time / 10_000).round(2)):
        assert tracks_of(4, gsr=wrist).gsr_tonic_us.between(0.04, 0.075).mean() > 0.95


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (0, 0.01), (5, 1), (30, 3), (-3, 0.01)])
@pytest.mark.parametrize("rate", [4, 20, 1000])
def test_noise_and_negative_values_are_gaps(rate, mean, deviation):
    assert tracks_of(rate, gsr=mean + noise(clock(60, rate), deviation)).isna().all().all()


def test_hum_on_skin_conductance_is_no_gap():
    time = clock(120, 250)
    whole = skin(time, 10)
    humming = tracks_of(250, gsr=whole + np.sin(100 * np.pi * time))
    assert ((humming - tracks_of(250, gsr=whole)).loc[20:100].abs() < 0.02).all().all()


@pytest.mark.parametrize("fault", ["falls off", "unplugged", "resets"])
def test_a_thermometer_that_leaves_the_skin(fault):
    time = clock(300, 4)
    off = {"falls off": 23 + 11 * np.exp(-(time - 120).clip(0) / 10), "unplugged": -127, "resets": 85}[fault]
    celsius = np.where(during(time, 120, 140 if fault == "resets" else 301), off, 33 + time / 120) + noise(time, 0.005)
    change = tracks_of(4, skt=celsius).temperature_change_c_per_min
    assert change.loc[121:139].isna().all()
    assert change.loc[:90].notna().all()
    assert change.loc[:120].dropna().to_numpy() == pytest.approx(0.5, abs=0.15)
