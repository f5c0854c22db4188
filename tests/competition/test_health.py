"""A data set is judged as a whole: its gaps, its units and its leaks."""

import logging

import numpy as np
import pandas as pd
import pytest

from epic_kit import EpicError, survey
from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds

TRAINED, TESTED = "scenario_1/train/physiology/sub_2_vid_3.csv", "scenario_1/test/physiology/sub_7_vid_3.csv"


def rewrite(paths, change):
    for path in paths:
        change(pd.read_csv(path)).to_csv(path, index=False)


def test_gaps_are_counted_and_dead_sensors_named(data, caplog):
    rewrite([data / TRAINED], lambda frame: frame.assign(gsr=0))
    found = survey(data, 1)
    assert found.ok and found.sensors == pytest.approx({"gsr": 1 / 3, "skt": 0}, abs=0.01)
    assert found.warnings == [f"gsr is dead or missing in {data / TRAINED}."]
    with caplog.at_level(logging.INFO, "epic_kit"):
        load_folds(find_folds(data, 1), "tracks")
    assert "Gaps: gsr 33." in caplog.text and found.warnings[0] in caplog.text


def test_a_set_of_zeros_has_a_fault(data):
    rewrite(data.rglob("physiology/*.csv"), lambda frame: frame.assign(gsr=0, skt=0))
    assert [fault[:20] for fault in survey(data).faults] == ["Every sensor is dead"]


@pytest.mark.parametrize(("files", "group"), [(TESTED, "scenario_1/test"), (TRAINED, "subject 2")])
def test_a_group_in_another_unit_stops_the_command(data, files, group):
    rewrite(data.rglob("physiology/*.csv"), lambda frame: frame.assign(emg_zygo=frame.gsr - 10))
    assert survey(data).ok
    rewrite([data / files], lambda frame: frame.assign(emg_zygo=frame.emg_zygo * 1000))
    with pytest.raises(EpicError, match=f"emg_zygo of {group}.* another unit"):
        load_folds(find_folds(data), "tracks")


@pytest.mark.parametrize(("first_row", "leaks"), [(0, True), (237, True), (600, False)])
def test_a_test_recording_may_continue_a_training_one_but_not_lie_in_it(data, first_row, leaks):
    walks = np.random.default_rng(0).normal(0, 0.01, (2, 1001)).cumsum(axis=1)
    whole = pd.DataFrame({"time": np.arange(1001) * 50, "gsr": 10 + walks[0], "skt": 30 + walks[1]}).round(3)
    whole[:600].to_csv(data / TRAINED, index=False)
    whole[first_row:][:401].assign(time=np.arange(401) * 50).to_csv(data / TESTED, index=False, sep=";", decimal=",")
    faults = survey(data).faults
    assert len(faults) == leaks
    assert all(f"also lies in the training set, in {data / TRAINED}" in fault for fault in faults)


def test_the_real_data_passes(real_data):
    found = survey(real_data / "data")
    assert (len(found.folds), found.faults, found.warnings) == (12, [], [])
