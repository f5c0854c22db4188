"""Validation mirrors each scenario, and no anchor sees the label that it is for."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from epic_kit import Settings
from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
from epic_kit.core.clips import as_clips
from epic_kit.core.series import Series
from epic_kit.core.trials import Trial
from epic_kit.evaluation.plan import Plan
from epic_kit.models.windows import WindowBank


def plan_of(simulated, scenario):
    return Plan(load_folds(find_folds(simulated / "data", scenario)[:1], "tracks")[0], Settings())


def every_split(plan):
    for member in plan.members:
        yield member.split
        yield from plan.scenario.holding.lessons(plan.groups, member.index)


def test_across_time_a_gap_lies_before_every_scored_label(simulated):
    for split in every_split(plan_of(simulated, 1)):
        ends = {clip.name: clip.time_ms[-1] for clip in split.known}
        assert all(clip.time_ms[0] - ends[clip.name] >= 30_000 for clip in split.held)


@pytest.mark.parametrize(("scenario", "unit", "count"), [(2, "subject", 1), (3, "video", 2), (4, "video", 1)])
def test_whole_subjects_quadrants_or_videos_are_held_out(simulated, scenario, unit, count):
    for split in every_split(plan_of(simulated, scenario)):
        known, held = ({getattr(clip, unit) for clip in clips} for clips in (split.known, split.held))
        assert len(held) == count
        assert not known & held


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_a_member_is_taught_only_what_its_validation_leaves_known(simulated, scenario):
    plan = plan_of(simulated, scenario)
    assert sorted(c.name for m in plan.members for c in m.split.held) == sorted(c.name for c in plan.train)
    for member in plan.members:
        ends = {clip.name: clip.time_ms[-1] for clip in member.split.known}
        for split in plan.scenario.holding.lessons(plan.groups, member.index):
            assert all(clip.time_ms[-1] <= ends[clip.name] for clip in split.known + split.held)


@pytest.mark.parametrize("scenario", [1, 2, 3, 4])
def test_a_windows_anchor_does_not_follow_its_own_label(simulated, scenario):
    plan = plan_of(simulated, scenario)
    clips, before = plan.members[0].lessons()
    own, rows = clips[0], slice(len(clips[0].time_ms))

    def raised(clip):
        inside = (clip.name == own.name) & (clip.time_ms >= own.time_ms[0])
        return replace(clip, labels=clip.labels + inside[:, None])

    plan.groups = [[raised(clip) for clip in group] for group in plan.groups]
    _, after = replace(plan.members[0]).lessons()
    np.testing.assert_allclose(after[rows, 2:] - before[rows, 2:], 1, atol=1e-5)


@pytest.mark.parametrize(("lookahead", "middle"), [(0.0, [101, 102, 103, 104]), (0.5, [103, 104, 105, 106])])
def test_windows_lie_around_their_label_and_inside_their_recording(lookahead, middle):
    settings = Settings(inputs="raw", normalise=False, window=4, lookahead=lookahead)
    values = np.arange(10, dtype=np.float32)[:, None]
    trials = [
        Trial(0, n, "", Series(500.0, 10.0, ("gsr",), values + 100 * n), np.array([500.0, 1000, 1400]), None)
        for n in range(3)
    ]
    clips = as_clips(trials, settings)
    bank = WindowBank(clips, settings, torch.device("cpu"))
    windows = bank.cut(bank.places(clips[1:2]))[..., 0]
    assert windows[1].tolist() == middle
    assert ((windows >= 100) & (windows <= 109)).all()


def test_a_subjects_offset_and_gain_do_not_matter():
    values = np.random.default_rng(0).normal(size=(2, 200, 1)).astype(np.float32)
    trials = [
        Trial(subject, video, "", Series(0.0, 5.0, ("track",), offset + gain * values[video]), np.zeros(1), None)
        for subject, (offset, gain) in enumerate([(0, 1), (-52, 7)])
        for video in range(2)
    ]
    clips = as_clips(trials, Settings())
    np.testing.assert_allclose(clips[0].inputs.values, clips[2].inputs.values, atol=1e-4)
    np.testing.assert_allclose(clips[1].traits.values, clips[3].traits.values, atol=1e-3)
