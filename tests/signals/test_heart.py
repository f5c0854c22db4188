import numpy as np
import pytest

from tests.signals.waves import assert_follows, bumps, clock, during, ecg, noise, rhythm, tracks_of

pytestmark = pytest.mark.filterwarnings("error")


def pulse(time, beats, second=0.4, delay_s=0.28):
    return bumps(time, beats, 0.07) + second * bumps(time, beats + delay_s, 0.08) + noise(time, 0.01)


def heart_rate(rate, **sensors):
    return tracks_of(rate, **sensors).heart_rate_bpm.loc[3:57]


WAVES = {"ecg": ecg, "bvp": pulse}


@pytest.mark.parametrize("sensor", WAVES)
@pytest.mark.parametrize("span", [(0, 20), (20, 40), (15, 61)])
@pytest.mark.parametrize("fault", ["empty", "flat", "quiet", "loud", "drift"])
def test_a_bad_stretch_costs_only_itself(sensor, span, fault):
    time, beats = clock(60, 250), rhythm(70)
    filler = {"empty": np.nan, "flat": 5, "quiet": noise(time, 0.005, 1), "loud": noise(time, 5, 1)}
    filler["drift"] = np.cumsum(noise(time, 0.1, 1))
    rate = heart_rate(250, **{sensor: np.where(during(time, *span), filler[fault], WAVES[sensor](time, beats))})
    assert rate.loc[span[0] + 1 : span[1] - 1].isna().all()
    assert_follows(rate[~during(rate.index, span[0] - 3, span[1] + 3)], beats)


@pytest.mark.parametrize("second", [0.4, 0.6, 0.75])
@pytest.mark.parametrize(
    ("bpm", "delay_s"), [(45, 0.35), (55, 0.55), (59, 0.36), (60, 0.48), (75, 0.4), (90, 0.33), (90, 0.4), (110, 0.3)]
)
def test_a_second_wave_is_neither_doubled_nor_dropped(bpm, delay_s, second):
    time, beats = clock(60, 100), rhythm(bpm)
    assert_follows(heart_rate(100, bvp=pulse(time, beats, second, delay_s)), beats)


@pytest.mark.parametrize(("bpm", "delay_s"), [(75, 0.36), (90, 0.3), (90, 0.33), (110, 0.25)])
def test_a_second_wave_is_told_from_a_beat_in_a_rhythm_that_never_sways(bpm, delay_s):
    time, beats = clock(60, 100), rhythm(bpm, sway=0)
    assert_follows(heart_rate(100, bvp=pulse(time, beats, 0.6, delay_s)), beats)


@pytest.mark.parametrize("bpm", [50, 110])
def test_a_tall_t_wave_is_no_beat(bpm):
    time, beats = clock(60, 250), rhythm(bpm)
    assert_follows(heart_rate(250, ecg=ecg(time, beats) + bumps(time, beats + 0.25, 0.035)), beats)


@pytest.mark.parametrize("bpm", [230, 260, 300, 400])
@pytest.mark.parametrize("rate", [50, 500])
def test_no_quick_rate_is_halved(bpm, rate):
    time, beats = clock(60, rate), rhythm(bpm)
    assert_follows(heart_rate(rate, ecg=ecg(time, beats)), beats, known=0)
    assert_follows(heart_rate(rate, bvp=bumps(time, beats, 0.04) + noise(time, 0.01)), beats, known=0)


@pytest.mark.parametrize("weak", [0.3, 0.5, 0.7])
@pytest.mark.parametrize(
    ("sensor", "width", "bpm"),
    [("ecg", 0.01, 75), ("ecg", 0.01, 150), ("bvp", 0.07, 75), ("bvp", 0.06, 125), ("bvp", 0.05, 160)],
)
def test_beats_that_are_weak_by_turns_do_not_halve_the_rate(sensor, width, bpm, weak):
    time, beats = clock(60, 250), rhythm(bpm)
    assert_follows(heart_rate(250, **{sensor: bumps(time, beats, width, [1, weak]) + noise(time, 0.01)}), beats, 0)


@pytest.mark.parametrize("bpm", [45, 70, 140])
def test_ecg_at_50_hz(bpm):
    beats = rhythm(bpm)
    assert_follows(heart_rate(50, ecg=ecg(clock(60, 50), beats)), beats)


@pytest.mark.parametrize("hum_hz", [50, 60])
def test_hum_and_wander_hide_no_beats(hum_hz):
    time, beats = clock(60, 250), rhythm(70)
    assert_follows(heart_rate(250, ecg=ecg(time, beats) + np.sin(2 * np.pi * hum_hz * time) + np.sin(time)), beats)


@pytest.mark.parametrize("sensor", WAVES)
def test_a_change_of_gain_loses_few_beats(sensor):
    time, beats = clock(60, 250), rhythm(70)
    assert_follows(heart_rate(250, **{sensor: WAVES[sensor](time, beats) * np.where(time > 30, 0.1, 1)}), beats, 0.85)


def test_the_flicker_of_a_loose_lead_is_no_rhythm():
    assert tracks_of(250, ecg=noise(clock(300, 250), 0.2).round()).isna().all().all()


@pytest.mark.parametrize("sensor", WAVES)
def test_a_long_recording_has_no_seams(sensor):
    beats = rhythm(70, 1300)
    rate = tracks_of(100, **{sensor: WAVES[sensor](clock(1300, 100), beats)}).heart_rate_bpm
    assert_follows(rate.loc[3:1297], beats, known=1)
