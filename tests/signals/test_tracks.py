import numpy as np
import pandas as pd
import pytest

from epic_kit.core.constants import SENSORS
from tests.signals.waves import body, bumps, clock, during, ecg, noise, tracks_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("rate", [100, 256, 1000, 2000])
def test_tracks_are_in_physical_units_at_any_rate(rate):
    tracks = tracks_of(rate, **body(clock(rate=rate)))
    typical = tracks.median()
    assert tracks.index[-1] == 50
    assert tracks.loc[6:44].notna().all().all()
    assert typical.heart_rate_bpm == pytest.approx(75, abs=0.2)
    assert typical.heart_rate_variability_ms < 3
    assert typical.pulse_transit_ms == pytest.approx(220, abs=15)
    assert typical.pulse_amplitude == pytest.approx(3, rel=0.15)
    assert typical.breathing_rate_per_min == pytest.approx(15, abs=0.2)
    assert typical.breathing_depth == pytest.approx(4, rel=0.05)
    assert typical.temperature_change_c_per_min == pytest.approx(0.5, abs=0.03)
    assert tracks.gsr_tonic_us[45] == pytest.approx(10.45, abs=0.03)
    assert tracks.gsr_phasic_us.idxmax() == pytest.approx(20, abs=0.3)
    assert tracks.gsr_rise_us_per_s.idxmax() == pytest.approx(18.5, abs=0.3)
    assert tracks.emg_zygo_envelope[30] - typical.emg_zygo_envelope == pytest.approx(3, abs=0.1)


def test_variability_is_the_rmssd():
    beats = np.cumsum(np.tile([0.78, 0.82], 32))
    assert tracks_of(ecg=ecg(clock(), beats)).heart_rate_variability_ms.median() == pytest.approx(40, abs=1)


@pytest.mark.parametrize("bpm", [40, 120, 180])
def test_slow_and_fast_hearts(bpm):
    time, beats = clock(), np.arange(0.3, 51, 60 / bpm)
    for sensor in ({"ecg": ecg(time, beats)}, {"bvp": bumps(time, beats, 0.07) + noise(time, 0.02)}):
        assert tracks_of(**sensor).heart_rate_bpm.loc[3:47].to_numpy() == pytest.approx(bpm, abs=2)


def test_upside_down_ecg_gives_the_same_heart_rate():
    upright = body(clock())["ecg"]
    pd.testing.assert_frame_equal(tracks_of(ecg=upright), tracks_of(ecg=-upright))


def test_the_pulse_stands_in_for_a_useless_ecg():
    tracks = tracks_of(ecg=noise(clock()), bvp=body(clock())["bvp"])
    assert tracks.heart_rate_bpm.loc[3:47].to_numpy() == pytest.approx(75, abs=1)


@pytest.mark.parametrize("rate", [100, 1000])
@pytest.mark.parametrize("seed", range(10))
def test_noise_has_no_heartbeat_and_no_breath(seed, rate):
    time = clock(rate=rate)
    tracks = tracks_of(rate, ecg=noise(time, seed=seed), bvp=noise(time, seed=seed + 50), rsp=noise(time, seed=seed))
    assert tracks.isna().all().all()


@pytest.mark.parametrize(
    "wave",
    [
        lambda time: ecg(time, [20, 20.8, 21.6]),
        lambda time: bumps(time, [20, 20.8, 21.6], 0.01),
        lambda time: ecg(time, [20]),
        lambda time: np.sin(2 * np.pi * 50 * time) + noise(time, 0.01),
        lambda time: np.cumsum(noise(time)),
        lambda time: 1.0 * (time > 49.9),
    ],
    ids=["three beats", "three clean beats", "one beat", "mains hum", "drift", "a late step"],
)
def test_no_rhythm_no_heart_rate(wave):
    assert tracks_of(ecg=wave(clock())).isna().all().all()


def test_a_single_breath_has_no_rate():
    assert tracks_of(rsp=30 + 2 * bumps(clock(), [25], 1) + noise(clock(), 0.01)).isna().all().all()


@pytest.mark.parametrize("value", [5.123, 0.0, np.nan])
def test_flat_or_empty_sensors_are_gaps(value):
    assert tracks_of(**{name: np.full(len(clock()), value) for name in SENSORS}).isna().all().all()


@pytest.mark.parametrize("filler", [np.nan, 3.0])
def test_a_gap_is_marked_and_spares_the_rest(filler):
    time = clock()
    whole = body(time)
    broken = {name: np.where((time > 33) & (time < 44), filler, wave) for name, wave in whole.items() if name != "skt"}
    tracks = tracks_of(**broken)
    assert tracks.loc[33.3:43.7].isna().all().all()
    clean = tracks_of(**whole)[tracks.columns]
    pd.testing.assert_frame_equal(tracks.loc[6:12], clean.loc[6:12], rtol=0.01, atol=0.1)
    assert (tracks - clean).filter(regex="gsr|emg").abs().max().max() < 0.1


def test_a_brief_loss_of_skin_contact_is_a_gap():
    time = clock()
    tracks = tracks_of(gsr=np.where((time > 40) & (time < 42), 0, body(time)["gsr"]))
    assert tracks.loc[40.3:41.7].isna().all().all()
    assert tracks.gsr_phasic_us.loc[35:].abs().max() < 0.05


@pytest.mark.parametrize(("at_s", "size"), [(1, 5), (1, -50), (30, -5), (30, 50)])
def test_an_artefact_costs_only_its_own_surroundings(at_s, size):
    time = clock()
    jolt = size * ((time >= at_s) & (time < at_s + 0.04))
    sensors = body(time)
    tracks = tracks_of(ecg=sensors["ecg"] + jolt, rsp=sensors["rsp"] + 40 * jolt).loc[5:45]
    assert tracks.notna().mean().min() > 0.85
    assert tracks.heart_rate_bpm.dropna().to_numpy() == pytest.approx(75, abs=2)


def test_scattered_empty_cells_are_no_gap():
    sensors = body(clock())
    for wave in sensors.values():
        wave[::97] = np.nan
    assert tracks_of(**sensors).loc[6:44].notna().all().all()


@pytest.mark.parametrize("offset", [0, 512, -52])
def test_raw_emg_gives_its_amplitude(offset):
    time = clock()
    amplitude = 1 + 4 * bumps(time, [15, 35], 2)
    envelope = tracks_of(emg_trap=offset + amplitude * noise(time)).emg_trap_envelope
    assert np.abs(envelope - offset - amplitude[::200]).mean() < 0.2


def test_a_stretch_of_noise_does_not_make_an_envelope_raw():
    time = clock()
    wave = body(time)["emg_zygo"]
    envelope = tracks_of(emg_zygo=np.where(time < 15, noise(time), wave)).emg_zygo_envelope
    assert (envelope - tracks_of(emg_zygo=wave).emg_zygo_envelope).loc[16:].abs().max() < 0.05


def test_raw_emg_that_crosses_zero_only_in_bursts_loses_its_offset():
    time = clock()
    amplitude = np.where(during(time, 15, 30), 100, 1)
    envelope = tracks_of(emg_trap=-8 + amplitude * noise(time)).emg_trap_envelope
    assert envelope.loc[[5, 22, 40]].to_numpy() == pytest.approx([1, 100, 1], rel=0.2, abs=1)


@pytest.mark.parametrize("sentinel", [-999, -9999, 32767, 999, -1e30])
@pytest.mark.parametrize("seconds", [0.01, 2])
def test_a_sentinel_in_any_sensor_does_not_bleed(sentinel, seconds):
    time = clock(rate=100)
    whole = body(time)
    tracks = tracks_of(100, **{name: np.where(during(time, 8, 8 + seconds), sentinel, whole[name]) for name in whole})
    errors = (tracks - tracks_of(100, **whole)).abs().max()
    assert errors.pop("heart_rate_variability_ms") < 10  # the pulse's, which stands in, is the less exact
    assert errors.pop("pulse_transit_ms") < 2
    assert errors.max() < 0.3
    assert tracks.loc[8.2 : 7.8 + seconds].isna().all().all()
    assert tracks.loc[15:44].notna().all().all()


def test_a_burst_on_the_last_sample_stays_there():
    wave = body(clock())["emg_zygo"]
    calm = tracks_of(emg_zygo=wave)
    wave[-1] = 500
    burst = tracks_of(emg_zygo=wave)
    pd.testing.assert_frame_equal(burst.iloc[:-1], calm.iloc[:-1])
    assert burst.iloc[-1, 0] > calm.iloc[-1, 0] + 10


@pytest.mark.parametrize(("seconds", "rate"), [(0.001, 1000), (0.36, 1000), (3.1, 1000), (50, 20), (50, 4), (50, 0.5)])
def test_short_and_coarse_recordings_keep_their_columns(seconds, rate):
    tracks = tracks_of(rate, **body(clock(seconds, rate)))
    assert tracks.shape == (int(seconds * 5) + 1, 13)
    assert tracks.gsr_tonic_us.iloc[0] == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("sensor", ["ecg", "bvp"])
def test_real_heart_rate_matches_the_reference(real_data, sensor):
    reference = pd.read_csv(real_data / "waveforms/reference_heart_rate_bpm.csv", index_col="time")
    assert reference.shape[1] == 6
    for name, expected in reference.items():
        wave = pd.read_csv(real_data / f"waveforms/{name}.csv")[sensor].to_numpy()
        rate = tracks_of(100, **{sensor: wave}).heart_rate_bpm.loc[3:47]
        assert rate.notna().mean() > 0.9
        assert (rate - np.interp(rate.index * 1000, expected.index, expected)).abs().median() < 2
