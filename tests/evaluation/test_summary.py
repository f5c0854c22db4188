from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

import epic_kit
from epic_kit.evaluation.results import on_validation
from epic_kit.evaluation.summary import summarise


@pytest.fixture(scope="module")
def parts(trained):
    run = epic_kit.open_run(trained)
    return run, run.outcomes(), on_validation(run, run.outcomes())


def with_errors(results, **errors):
    """Each stage misses by 1, or by what is given."""
    return replace(results, stages={stage: results.truth + errors.get(stage, 1) for stage in results.stages})


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (0.8, "beats a control: it lowers the RMSE by 0.200"),
        (1, "not clearly better"),
        (1.3, "raises the RMSE by 0.300"),
    ],
)
def test_the_first_line_says_what_physiology_is_worth(parts, error, words):
    run, outcomes, results = parts
    assert words in summarise(run, outcomes, with_errors(results, physiology=error)).headline[0]


def test_beating_a_poor_control_is_not_passed_off_as_a_success(parts):
    run, outcomes, results = parts
    summary = summarise(run, outcomes, with_errors(results, control=1.5, physiology=1.2))
    assert summary.headline[0].endswith("The constant is better than both.")


def test_the_last_screen_stays_short_and_the_notes_keep_the_rest(parts):
    run, outcomes, results = parts
    doubted = {
        task: replace(outcome, doubts=["the signals are odd, so they count 0%"]) for task, outcome in outcomes.items()
    }
    summary = summarise(run, doubted, with_errors(results, anchor=1.1, network=1.5, cohort=1.6, physiology=1.1))
    assert summary.headline[1:] == [
        "Adding the learners hurts in every scenario. "
        "Physiology counts less in 12 of 12 folds: in the worst, the signals are odd."
    ]
    assert sum(" hurts in " in note for note in summary.notes) == 4
    assert sum("they count 0%" in note for note in summary.notes) == 12


def test_a_stage_without_weight_is_named_with_the_reason(parts):
    run, outcomes, results = parts
    own = replace(outcomes["scenario_4/fold_0"], doubts=[])

    def warning(**changes):
        return summarise(run, {"scenario_4/fold_0": replace(own, **changes)}, with_errors(results)).headline[1]

    assert warning(weights=own.weights | {"network": {}, "cohort": {}}) == (
        "The learners and the cohort got no weight in 1 of 1 folds, because validation showed no clear gain."
    )
    alone = replace(own.test, pooling=0 * own.test.pooling)
    assert "The cohort got no weight in 1 of 1 folds, because too few test subjects" in warning(test=alone)


def test_without_an_anchor_the_mean_rating_is_no_gain(simulated, tmp_path):
    settings = {"anchor": False, "members": 2, "examples": 128, "channels": "gsr"}
    training = epic_kit.train(simulated / "data", tmp_path, model=DummyRegressor(), scenario=4, settings=settings)
    rmse, gain = training.validation.rmse[4], training.validation.gains[4]["physiology"]
    assert abs(gain.rmse) < 0.02 < abs(rmse["constant"] - rmse["physiology"])


@pytest.mark.parametrize("units", [3, 8])
def test_an_interval_from_few_units_covers_the_truth(parts, units):
    results, rng = parts[2], np.random.default_rng(0)
    results = results.at({key: np.zeros(1) for key in results.keys if key[0] == "scenario_1"})
    results = replace(results, units=np.arange(len(results.units)) % units)
    intervals = [results.interval(rng.normal(size=(units, 1))[results.units]) for _ in range(300)]
    assert 0.92 < np.mean([low < 0 < high for low, high in intervals]) < 0.98


def test_the_constant_follows_no_trial_not_even_a_flat_one(parts):
    results = parts[2]
    flat = replace(
        results, truth=np.where(np.arange(len(results.truth))[:, None] < results.starts[5], 5, results.truth)
    )
    np.testing.assert_allclose(flat.ccc("constant"), 0, atol=1e-9)
