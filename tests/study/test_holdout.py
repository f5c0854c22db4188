from dataclasses import replace

import numpy as np
import pytest

from epic_kit import EpicError
from epic_kit.core.series import Series
from epic_kit.core.trials import Trial
from epic_kit.study.holdout import outer_folds

TIME_MS = np.arange(0, 200_001, 500.0)
INPUTS = Series(0, 5, ("track",), np.zeros((1001, 1), np.float32))
TRIALS = [
    Trial(f"P{subject}", stimulus, f"P{subject}/{stimulus}", INPUTS, TIME_MS, TIME_MS[:, None] / 1000)
    for subject in range(7)
    for stimulus in "abc"
]


def names(folds):
    return [[trial.name for trial in test] for _, test in folds]


@pytest.mark.parametrize(
    ("holdout", "unit", "folds", "count"),
    [
        ("subjects", "subject", None, 5),
        ("subjects", "subject", "all", 7),
        ("subjects", "subject", "2", 2),
        ("stimuli", "stimulus", None, 3),
    ],
)
def test_each_trial_is_tested_once_and_apart_from_its_kind(holdout, unit, folds, count):
    found = outer_folds(TRIALS, holdout, folds)
    assert len(found) == count
    assert sorted(name for test in names(found) for name in test) == [trial.name for trial in TRIALS]
    for train, test in found:
        assert len(train) + len(test) == len(TRIALS)
        assert not {getattr(trial, unit) for trial in train} & {getattr(trial, unit) for trial in test}


def test_folds_follow_the_seed_and_not_the_labels():
    relabelled = [replace(trial, labels=trial.labels * place) for place, trial in enumerate(TRIALS)]
    assert names(outer_folds(TRIALS)) == names(outer_folds(relabelled)) != names(outer_folds(TRIALS, seed=1))


def test_time_is_tested_in_blocks_after_a_gap():
    folds = outer_folds(TRIALS, "time", 4)
    for train, test in folds:
        for known, wanted in zip(train, test, strict=True):
            assert 30_000 <= wanted.time_ms[0] - known.time_ms[-1] <= 31_000
            assert known.inputs.end_ms == pytest.approx(known.time_ms[-1], abs=100)
            np.testing.assert_array_equal(wanted.labels[:, 0], wanted.time_ms / 1000)
    assert np.concatenate([test[0].time_ms for _, test in folds]).tolist() == TIME_MS[TIME_MS >= 70_000].tolist()


@pytest.mark.parametrize(
    ("trials", "holdout", "folds", "message"),
    [
        (TRIALS, "videos", None, "choose from"),
        (TRIALS, "subjects", 8, "from 2 to 7"),
        (TRIALS, "subjects", 1, "from 2 to 7"),
        (TRIALS, "subjects", "many", "whole number"),
        (TRIALS[:3], "subjects", None, "at least two"),
        (TRIALS, "time", "all", "number of blocks"),
        (TRIALS, "time", 1000, "too few ratings"),
        ([replace(TRIALS[0], rated_once=True)], "time", None, "one rating"),
    ],
)
def test_what_cannot_be_held_out_is_refused(trials, holdout, folds, message):
    with pytest.raises(EpicError, match=message):
        outer_folds(trials, holdout, folds)


def test_a_recording_under_two_names_is_refused(lab):
    lab.trial_files()
    lab.write("signals/P2_calm.csv", lab.session("P1")[120:300].drop(columns="stimulus"))
    with pytest.raises(EpicError, match=r"P1/calm .* P2/calm .* the same recording"):
        outer_folds(lab.load().trials)
