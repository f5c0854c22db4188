"""The blend's weights, on base predictions whose right weights are known."""

from dataclasses import replace

import numpy as np
import pytest

from epic_kit import Settings
from epic_kit.competition.scenarios import BLENDS
from epic_kit.core.metrics import rmse
from epic_kit.models.blend import Blend
from epic_kit.models.predictions import ANCHOR, MEAN, BasePredictions
from epic_kit.study.tasks import BLEND

NO_COHORT = Settings(cohort=False)
TRIALS, ROWS = 8, 5  # of a subject, and of a trial


def splits(labels, subjects=4, count=5, seed=0):
    """`labels` makes the ratings from an anchor, a learner's two outputs and noise, which are all unrelated."""
    rng, held = np.random.default_rng(seed), []
    for split in range(count):
        people, rows = np.repeat(np.arange(subjects) + split * subjects, TRIALS), subjects * TRIALS * ROWS
        anchor, direct, residual, noise = rng.normal(size=(4, subjects * TRIALS, 2)).repeat(ROWS, axis=1)
        values = {ANCHOR: anchor, "net.direct": direct, "net.residual": residual, MEAN: 0 * anchor}
        held.append(
            BasePredictions(
                names=np.arange(len(people)).astype(str),
                subjects=people.astype(str),
                stimuli=np.tile(np.arange(TRIALS), subjects).astype(str),
                starts=np.arange(0, rows, ROWS),
                time_ms=np.zeros(rows),
                labels=labels(anchor, direct, residual, noise),
                trust=np.ones(rows),
                pooling=np.ones(rows),
                values={name: own[None] for name, own in values.items()},
            )
        )
    return held


def out_of_fold(blend, held, stage):
    pairs = zip(held, blend.fit(held, NO_COHORT)[1], strict=True)
    return np.mean([rmse(split.predict(stage, own), split.labels, split.starts) for split, own in pairs])


def test_ample_validation_decides_each_target():
    held = splits(lambda anchor, direct, residual, noise: anchor + (0.8, 0) * residual + 0.1 * noise)
    assert BLENDS[2].fit(held, NO_COHORT)[0]["network"]["net.residual"] == pytest.approx([0.8, 0], abs=0.03)


def test_thin_validation_stays_near_the_prior():
    held = splits(lambda anchor, direct, residual, noise: anchor + residual + 2 * noise, subjects=1, count=2)
    blend = Blend("subject", anchors={ANCHOR: 1.0}, anchor_cases="none", residual=0.3)
    assert blend.fit(held, NO_COHORT)[0]["network"]["net.residual"] == pytest.approx([0.35, 0.35], abs=0.05)


def test_the_anchor_gives_way_to_a_learner_that_is_plainly_better():
    held = splits(lambda anchor, direct, residual, noise: direct + 0.3 * noise, subjects=1, count=4)
    alone = out_of_fold(BLENDS[2], held, "physiology")
    assert out_of_fold(BLENDS[2], held, "network") < alone + 0.02
    assert out_of_fold(replace(BLENDS[2], overrule_se=None), held, "network") > alone + 0.05


@pytest.mark.parametrize("seed", range(3))
def test_in_a_study_a_source_without_information_does_no_harm(seed):
    held = splits(lambda anchor, direct, residual, noise: noise, seed=seed)
    blend = replace(BLEND, anchors={ANCHOR: 0.0})
    assert out_of_fold(blend, held, "network") < out_of_fold(blend, held, "constant") + 0.005


def test_a_splits_weights_do_not_follow_its_own_labels():
    held = splits(lambda anchor, direct, residual, noise: anchor + 0.5 * residual + noise)
    changed = [replace(held[0], labels=-held[0].labels), *held[1:]]
    blend = replace(BLENDS[2], overrule_se=None)
    before, after = (blend.fit(each, NO_COHORT)[1] for each in (held, changed))
    assert (before[0]["network"]["net.residual"] == after[0]["network"]["net.residual"]).all()
    assert (before[1]["network"]["net.residual"] != after[1]["network"]["net.residual"]).all()


def test_without_trust_the_anchor_stands():
    held = splits(lambda anchor, direct, residual, noise: direct + residual)
    weights, distrusted = BLENDS[2].fit(held, NO_COHORT)[0], replace(held[0], trust=0 * held[0].trust)
    assert (distrusted.predict("network", weights) == held[0].term(ANCHOR)).all()
    assert (held[0].predict("network", weights) != held[0].term(ANCHOR)).all()
