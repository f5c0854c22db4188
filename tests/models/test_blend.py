import numpy as np
import pytest

from epic_kit import Settings
from epic_kit.competition.layout import FoldId
from epic_kit.competition.scenarios import SCENARIOS
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.summary import summarise
from epic_kit.models.blend import NETWORK_PRIOR, fit_weights
from epic_kit.models.evidence import Evidence


def evidence(share):
    """Forty files whose labels are the anchor plus `share` of the network's residual."""
    rng = np.random.default_rng(0)
    anchor, residual, cohort = rng.normal(0, 1, (3, 200, 2)) + np.array([5, 0, 5])[:, None, None]
    labels = anchor + np.multiply(share, residual) + rng.normal(0, 0.1, (200, 2))
    names = np.array([f"sub_{file}_vid_0" for file in range(40)])
    return Evidence(
        names, np.arange(0, 200, 5), np.zeros(200), labels, anchor, cohort, residual[None], 0 * anchor, residual[None]
    )


def test_ample_validation_decides_each_dimension():
    weights = fit_weights([evidence((0.8, 0.0))], 10_000, SCENARIOS[2], Settings())
    assert weights["network"][0] == pytest.approx([0.8, 0], abs=0.02)
    assert weights["cohort"][2] == pytest.approx([0, 0], abs=0.02)


def test_thin_validation_stays_near_the_prior():
    thin, none = (fit_weights([evidence(1.0)], units, SCENARIOS[3], Settings())["network"] for units in (1, 0))
    assert (none == NETWORK_PRIOR).all()
    assert ((thin > NETWORK_PRIOR) & (thin < 0.5)).all()


def test_a_cohort_that_validation_cannot_mirror_keeps_its_prior():
    weights = fit_weights([evidence(0.0)], 10_000, SCENARIOS[4], Settings())
    assert (weights["cohort"][2] == SCENARIOS[4].cohort_prior).all()


def test_predictions_are_clipped_to_the_scale():
    predicted = evidence(0.0).predict("network", {"network": np.full((1, 2), 100.0)})
    assert (predicted.min(), predicted.max()) == (0.5, 9.5)


def test_the_summary_says_where_the_network_adds_nothing():
    def outcome(share):
        weights = fit_weights([evidence(share)], 100, SCENARIOS[2], Settings())
        return Outcome(evidence(share), weights, {}, [evidence(share)], [weights])

    notes = summarise({FoldId(1): outcome(0.5), FoldId(2, 0): outcome(0.0)}, Settings()).notes
    assert notes[0].startswith("The network adds nothing in scenario 2:")
    assert "unlabelled test physiology" in notes[-1]
