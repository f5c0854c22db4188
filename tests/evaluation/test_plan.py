"""Validation mirrors each scenario, and no anchor sees the label that it is for."""

from dataclasses import replace

import numpy as np
import pytest

from epic_kit import Settings
from epic_kit.competition.layout import find_folds
from epic_kit.competition.scenarios import TARGETS, load_tasks
from epic_kit.core.series import Series
from epic_kit.core.trials import Trial
from epic_kit.evaluation.plan import Plan
from epic_kit.models.windows import WindowBank, window_rows
from epic_kit.signals.scaling import as_clips


def plan_of(simulated, scenario, **settings):
    task = load_tasks(find_folds(simulated / "data", scenario)[:1], simulated / "data", Settings()).tasks[0]
    return Plan(task, Settings(**settings))


def inner_splits(plan, member):
    return plan.method.splitter.examples(plan.groups, member, plan.settings.settling)


def every_split(plan):
    for member, split in enumerate(plan.splits):
        yield split
        yield from inner_splits(plan, member)


def test_across_time_a_gap_lies_before_every_scored_label(simulated):
    for split in every_split(plan_of(simulated, 1)):
        ends = {clip.name: clip.time_ms[-1] for clip in split.known}
        assert all(clip.time_ms[0] - ends[clip.name] >= 30_000 for clip in split.held)


@pytest.mark.parametrize(("scenario", "unit", "count"), [(2, "subject", 1), (3, "stimulus", 2), (4, "stimulus", 1)])
def test_whole_subjects_quadrants_or_videos_are_held_out(simulated, scenario, unit, count):
    for split in every_split(plan_of(simulated, scenario)):
        known, held = ({getattr(clip, unit) for clip in clips} for clips in (split.known, split.held))
        assert len(held) == count
        assert not known & held


def test_a_held_subject_is_asked_for_the_tests_span_and_nobodys_later_ratings_are_known(simulated):
    plan = plan_of(simulated, 2)
    for split in plan.splits:
        ends = {clip.stimulus: clip.time_ms[-1] for clip in split.held}
        assert all(clip.time_ms[-1] == ends[clip.stimulus] for clip in split.known)
        assert max(clip.rated_ms for clip in split.held) == plan.test[0].rated_ms


def test_the_splits_have_a_seed_of_their_own(simulated):
    def held(**settings):
        return [[clip.name for clip in split.held] for split in plan_of(simulated, 1, **settings).splits]

    assert held() == held(seed=1, model="ridge", window=64) != held(split_seed=1)


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_a_member_learns_no_label_that_it_is_validated_on(simulated, scenario):
    plan = plan_of(simulated, scenario)
    assert sorted(c.name for split in plan.splits for c in split.held) == sorted(c.name for c in plan.train)
    for member, split in enumerate(plan.splits):
        gap_ms = 30_000 if scenario == 1 else np.inf
        latest = {clip.name: clip.time_ms[0] - gap_ms for clip in split.held}
        for inner in inner_splits(plan, member):
            assert all(clip.time_ms[-1] <= latest.get(clip.name, np.inf) for clip in inner.known + inner.held)


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_an_examples_anchor_does_not_follow_its_own_label(simulated, scenario):
    plan = plan_of(simulated, scenario)
    inner = inner_splits(plan, 0)[0]
    own, anchor = inner.held[0], plan.method.anchors["anchor"]

    def raised(clip):
        inside = (clip.name == own.name) & (clip.time_ms >= own.time_ms[0])
        return replace(clip, labels=clip.labels + inside[:, None])

    plan.groups = [[raised(clip) for clip in group] for group in plan.groups]
    changed = inner_splits(plan, 0)[0]
    np.testing.assert_allclose(changed.held[0].labels, own.labels + 1)
    assert (anchor(changed.known, changed.held)[0] == anchor(inner.known, inner.held)[0]).all()


@pytest.mark.parametrize(("lookahead", "middle"), [(0.0, [101, 102, 103, 104]), (0.5, [103, 104, 105, 106])])
def test_windows_lie_around_their_label_and_inside_their_recording(lookahead, middle):
    settings = Settings(inputs="raw", normalise=False, window=4, lookahead=lookahead)
    values, time_ms = np.arange(10, dtype=np.float32)[:, None], np.array([500.0, 1000, 1400])
    trials = [Trial("0", str(n), "", Series(500.0, 10.0, ("gsr",), values + 100 * n), time_ms, None) for n in range(3)]
    clips = as_clips(trials, TARGETS, settings)
    bank = WindowBank(clips, settings)
    windows = bank.values[window_rows(bank.places(clips[1:2]), bank.steps), 0]
    assert windows[1].tolist() == middle
    assert ((windows >= 100) & (windows <= 109)).all()


def test_a_subjects_offset_and_gain_do_not_matter():
    values = np.random.default_rng(0).normal(size=(2, 200, 1)).astype(np.float32)
    trials = [
        Trial(subject, str(video), "", Series(0.0, 5.0, ("track",), offset + gain * values[video]), np.zeros(1), None)
        for subject, offset, gain in [("a", 0, 1), ("b", -52, 7)]
        for video in range(2)
    ]
    clips = as_clips(trials, TARGETS, Settings())
    np.testing.assert_allclose(clips[0].inputs.values, clips[2].inputs.values, atol=1e-4)
    np.testing.assert_allclose(clips[1].features.values, clips[3].features.values, atol=1e-3)
