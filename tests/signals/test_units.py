import numpy as np
import pytest

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Signal
from epic_kit.signals.units import DIRECTION, in_standard_units, require_one_unit, typical_levels
from tests.signals.waves import body, clock, noise, recording_of, responses

TIME = clock(120, 4)
SKIN_US = 5 + responses(TIME, [30, 80]) + noise(TIME, 0.002)


def converted(sensor, values, unit=""):
    recording = Recording({sensor: [Signal(0, 4, np.float32(values), unit)]})
    return in_standard_units(recording, "a.csv").signals[sensor][0].values


@pytest.mark.parametrize(
    ("unit", "values"),
    [("uS", SKIN_US), ("micromho", SKIN_US), ("mS", SKIN_US / 1000), ("kOhms", 1000 / SKIN_US), ("MΩ", 1 / SKIN_US)],
)
def test_stated_units_are_converted_and_sentinels_are_not(unit, values):
    result = converted("gsr", np.append(values, -999), unit)
    assert result[:-1] == pytest.approx(SKIN_US, rel=1e-5)
    assert result[-1] == -999 or np.isnan(result[-1])


@pytest.mark.parametrize(
    ("sensor", "values"),
    [
        ("gsr", 1000 / SKIN_US),
        ("gsr", 250 / SKIN_US),  # 50 kΩ, which would be a plausible conductance
        ("gsr", 1000 * SKIN_US),
        ("gsr", SKIN_US / 1e6),
        ("gsr", (10_000 * SKIN_US).round()),
        ("skt", 91.4 + TIME / 100),
        ("skt", 306 + TIME / 100),
    ],
    ids=["kohm", "low kohm", "nS", "S", "counts", "Fahrenheit", "kelvin"],
)
def test_values_that_cannot_be_in_the_assumed_unit_raise_a_question(sensor, values):
    with pytest.raises(EpicError, match=f"a.csv: {sensor} .* Which unit .* --unit {sensor}="):
        converted(sensor, values)


def test_in_a_data_set_it_takes_several_recordings_to_show_a_resistance():
    up, down = (recording_of(4, gsr=values) for values in (10 * SKIN_US, 250 / SKIN_US))

    def judge(*recordings):
        require_one_unit(("subject 1", typical_levels(in_standard_units(each, "", alone=False))) for each in recordings)

    judge(down)
    judge(down, down, up, up)
    with pytest.raises(EpicError, match=r"gsr of subject 1 falls quickly.*\[kohm\]"):
        judge(down, down)


def test_in_a_large_study_a_few_recordings_point_down_by_chance():
    def judge(*subjects):
        require_one_unit((f"subject {n}", {DIRECTION: each}) for n, own in enumerate(subjects) for each in own)

    judge([-1, -1, 1] + [0] * 100)
    judge([-1, -1] + [0] * 6, *[[1, -1] + [0] * 30] * 10)
    with pytest.raises(EpicError, match="gsr of subject 0 falls quickly"):
        judge([-1, -1] + [0] * 6, *[[1] + [0] * 7] * 10)


def test_an_unknown_unit_is_named():
    with pytest.raises(EpicError, match="'counts', which cannot be converted to µS"):
        converted("gsr", SKIN_US, "counts")


@pytest.mark.parametrize("values", [SKIN_US / 100, SKIN_US, 13 * SKIN_US, -SKIN_US, 0 * SKIN_US, noise(TIME, 500)])
def test_plausible_and_dead_sensors_pass(values):
    assert converted("gsr", values) == pytest.approx(values)


@pytest.mark.parametrize("sensor", ["ecg", "gsr", "emg_zygo"])
def test_a_group_in_another_unit_is_named(sensor):
    wave = body(clock(rate=100))[sensor]

    def groups(*gains):
        return [(f"subject {gain}", typical_levels(recording_of(100, **{sensor: gain * wave}))) for gain in gains]

    require_one_unit(groups(0.3, 1, 2, 6))
    with pytest.raises(EpicError, match=f"The {sensor} of subject 1000 "):
        require_one_unit(groups(0.3, 1, 2, 1000))
