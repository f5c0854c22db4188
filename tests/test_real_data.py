"""Scores on the real skin conductance, which no later change may lose."""

import shutil

import numpy as np
import pandas as pd
import pytest

import epic_kit

MUST_REACH = {1: 0.72, 2: 0.93, 3: 1.12, 4: 1.1}


def test_the_default_run_beats_every_entry_without_a_leak(real_data, tmp_path):
    epic_kit.train(real_data / "data", tmp_path / "run")
    submission = epic_kit.submit(tmp_path / "run", tmp_path)
    checked = epic_kit.check(submission.path, real_data / "data")
    assert (checked.files, checked.faults) == (960, [])

    report = epic_kit.report(tmp_path / "report.html", tmp_path / "run", real_data / "labels")
    assert "CARElab" in report.path.read_text()
    assert report.score.rmse <= 0.94
    for scenario, limit in MUST_REACH.items():
        assert epic_kit.score(submission.path, real_data / "labels", scenario).rmse <= limit


def test_a_drifting_sensor_does_no_harm(real_data, tmp_path):
    shutil.copytree(real_data / "data/scenario_4/fold_0", tmp_path / "data/scenario_4/fold_0")
    rng = np.random.default_rng(0)
    for path in sorted(tmp_path.glob("data/**/test/physiology/*.csv")):
        frame = pd.read_csv(path)
        frame.assign(gsr=20 + rng.normal(0, 0.02, len(frame)).cumsum()).to_csv(path, index=False)
    run = epic_kit.open_run(epic_kit.train(tmp_path / "data", tmp_path / "run", model="ridge"))
    pd.testing.assert_frame_equal(run.predictions(), run.predictions("anchor"))
    assert "set aside" in " ".join(run.summary().notes)


@pytest.mark.parametrize(("holdout", "must_reach"), [("subjects", 0.738), ("stimuli", 0.906)])
def test_a_study_is_no_worse_than_the_mean_trace_or_the_constant(real_data, tmp_path, holdout, must_reach):
    shutil.copytree(real_data / "sessions", tmp_path / "study")
    (tmp_path / "study/study.toml").write_text(
        'recordings = "physiological/sub_{subject}.csv"\nratings = "annotations/sub_{subject}.csv"\n'
        'stimulus_column = "video"\ntime_unit = "ms"\n[targets]\nvalence = [0.5, 9.5]\narousal = [0.5, 9.5]\n'
    )
    training = epic_kit.train(tmp_path / "study/study.toml", tmp_path / "run", model="ridge", holdout=holdout)
    assert training.test.rmse[holdout]["cohort"] <= must_reach
