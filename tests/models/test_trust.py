"""Physiology is believed as far as the test's signals deserve."""

from dataclasses import replace

import numpy as np
import pytest

from epic_kit import Settings
from epic_kit.competition.layout import find_folds
from epic_kit.competition.scenarios import load_tasks
from epic_kit.evaluation.evaluate import predict_test
from epic_kit.evaluation.plan import Plan
from epic_kit.models.learners import choose_learners
from epic_kit.models.trust import Trust

JUNK = {
    "noise": lambda rng, shape: rng.normal(0, 50, shape),
    "drift": lambda rng, shape: np.linspace(0, rng.normal(0, 1, shape[1]), shape[0]),
    "dead": lambda rng, shape: np.full(shape, np.nan),
}


def believed(task):
    """The trust in the test's rows, and the doubts, with a learner that says nothing."""
    plan = Plan(task, settings := Settings(model="ridge"))
    rows = sum(len(clip.every(settings.stride_s).time_ms) for clip in plan.test)
    test, doubts = predict_test(plan, {choose_learners(None, settings)[0]: np.zeros((1, rows, 4))}, np.zeros(2))
    return test.trust, doubts


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_junk_is_set_aside_with_a_reason_and_good_signals_are_not(simulated, scenario):
    task = load_tasks(find_folds(simulated / "data", scenario)[:1], simulated / "data", Settings()).tasks[0]
    assert believed(task)[0].mean() > 0.9
    rng = np.random.default_rng(0)
    for name, junk in JUNK.items():
        inputs = [replace(t.inputs, values=junk(rng, t.inputs.values.shape).astype(np.float32)) for t in task.test]
        trust, doubts = believed(
            replace(task, test=[replace(t, inputs=x) for t, x in zip(task.test, inputs, strict=True)])
        )
        assert not trust.any(), name
        assert doubts, name


def test_viewers_who_do_not_agree_on_the_stimuli_are_no_cohort(clip):
    rng = np.random.default_rng(0)

    def viewers(videos, effect):
        return [clip(s, v, np.nan, effect * (v % 4) + rng.normal(), 10) for s in range(20) for v in videos]

    known = viewers(range(4), 1)
    assert Trust().of_test(known, viewers(range(4, 8), 1)) == 1
    assert Trust().of_test(known, viewers(range(4, 8), 0)) == 0
    assert Trust().of_test(viewers(range(4), 0), viewers(range(4, 8), 0)) == 1  # training's do not agree either


def test_a_small_cohort_counts_less_and_a_lone_viewer_not_at_all():
    lone, few, usual, many = (Trust().of_cohort(viewers, 24) for viewers in (1, 4, 24, 100))
    assert 0 == lone < few < usual == many == 1
