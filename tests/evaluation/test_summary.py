from dataclasses import replace

import numpy as np
import pytest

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


def test_the_constant_follows_no_trial_not_even_a_flat_one(parts):
    results = parts[2]
    flat = replace(
        results, truth=np.where(np.arange(len(results.truth))[:, None] < results.starts[5], 5, results.truth)
    )
    np.testing.assert_allclose(flat.ccc("constant"), 0, atol=1e-9)
