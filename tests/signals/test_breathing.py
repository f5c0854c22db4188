import numpy as np
import pytest

from tests.signals.waves import assert_follows, clock, during, noise, rhythm, tracks_of

pytestmark = pytest.mark.filterwarnings("error")
TIME = clock(180, 25)


def chest(tops):
    return np.cos(2 * np.pi * np.interp(TIME, tops, np.arange(len(tops))))


def breathing(wave):
    return tracks_of(25, rsp=wave).loc[20:165]


@pytest.mark.parametrize("seed", range(8))
def test_drift_is_not_breathing(seed):
    walk = np.cumsum(noise(TIME, 0.001, seed))
    for drift in (walk, walk + noise(TIME, 0.001), TIME / 100 + np.sin(TIME / 10) + noise(TIME, 0.01, seed)):
        assert tracks_of(25, rsp=drift).isna().all().all()


@pytest.mark.parametrize("per_min", [10, 15, 30])
@pytest.mark.parametrize("depth", [0.3, 0.15, 0.05])
def test_shallow_breathing_is_breathing(per_min, depth):
    tops = rhythm(per_min, 190)
    tracks = breathing(chest(tops) * np.interp(TIME, [58, 62, 118, 122], [1, depth, depth, 1]) + noise(TIME, 0.003))
    assert_follows(tracks.breathing_rate_per_min, tops, known=0.9, within=0.2)
    assert tracks.breathing_depth[90] == pytest.approx(2 * depth, rel=0.15)


@pytest.mark.parametrize("per_min", [6, 15, 40])
def test_breaths_ride_on_drift_and_the_heartbeat(per_min):
    tops = rhythm(per_min, 190, sway=0.06)
    wave = chest(tops) + 3 * np.sin(TIME / 10) + 0.1 * np.sin(7.5 * TIME) + noise(TIME, 0.02)
    assert_follows(breathing(wave).breathing_rate_per_min, tops, within=0.1)


@pytest.mark.parametrize("fault", ["held", "drift", "off"])
def test_a_minute_without_breaths_is_a_gap(fault):
    tops = rhythm(15, 190)
    still = {"held": noise(TIME, 0.01), "drift": np.cumsum(noise(TIME, 0.01)), "off": noise(TIME, 0.1) - 30}[fault]
    tracks = breathing(np.where(during(TIME, 60, 120), still, chest(tops) + noise(TIME, 0.01)))
    assert tracks.loc[64:116].isna().all().all()
    assert tracks.breathing_depth.max() < 2.5
    assert_follows(tracks.breathing_rate_per_min[~during(tracks.index, 50, 130)], tops)


@pytest.mark.parametrize("bpm", [45, 55, 70])
def test_the_hearts_ripple_in_a_held_breath_is_no_breathing(bpm):
    time = clock(180, 25)
    chest = np.sin(2 * np.pi * time / 4) * ~during(time, 60, 100) + 0.05 * np.sin(2 * np.pi * time * bpm / 60)
    rate = tracks_of(25, rsp=chest + noise(time, 0.005)).breathing_rate_per_min
    assert rate.loc[62:98].isna().all()
    assert rate.loc[110:170].to_numpy() == pytest.approx(15, abs=0.5)
