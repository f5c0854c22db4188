import numpy as np
import pytest

from epic_kit.core.errors import EpicError
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.tracks import make_tracks, sensor_gaps
from tests.signals.waves import body, clock, during, frame_of, noise, recording_of

TIME = clock(rate=100)
SKIN = recording_of(100, skt=body(TIME)["skt"])


def level(gain=1):
    def function(signals, time_ms):
        return {"level": gain * np.interp(time_ms, signals["skt"].time_ms, signals["skt"].values)}

    return Extractor("level", ("skt",), {"level": "°C"}, function)


def test_its_tracks_follow_the_built_in_ones():
    tracks = frame_of(SKIN, [level()])
    assert list(tracks) == ["temperature_change_c_per_min", "level"]
    assert tracks.level[30] == pytest.approx(30.25, abs=0.02)


def test_its_fingerprint_follows_the_values_that_it_uses():
    assert level(2).fingerprint == level(2).fingerprint != level(3).fingerprint


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda signals, time_ms: 1 / 0, "ZeroDivisionError"),
        (lambda signals, time_ms: time_ms, "a dict of tracks"),
        (lambda signals, time_ms: {"other": time_ms}, "declares"),
        (lambda signals, time_ms: {"x": time_ms[1:]}, "one value for each"),
        (lambda signals, time_ms: signals["skt"].values.fill(0), "read-only"),
    ],
)
def test_a_faulty_one_is_named_with_its_fault(function, cause):
    with pytest.raises(EpicError, match=f"'mine'.*{cause}"):
        make_tracks(SKIN, [Extractor("mine", ("skt",), {"x": ""}, function)])


def test_two_may_not_give_one_track():
    with pytest.raises(EpicError, match="both give a track named 'level'"):
        make_tracks(SKIN, [level(), level(2)])


def test_each_sensor_has_its_own_share_of_gaps():
    sensors = body(TIME) | {"ecg": noise(TIME)}  # which the pulse hides in the heart rate
    sensors["gsr"][during(TIME, 10, 20)] = 0
    gaps = sensor_gaps(make_tracks(recording_of(100, **sensors)), ["ecg", "bvp", "gsr", "skt"])
    assert gaps == pytest.approx({"ecg": 1, "bvp": 0, "gsr": 0.2, "skt": 0}, abs=0.04)
