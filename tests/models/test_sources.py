"""Anchors and cohorts, on cases whose answers are known. Ratings are on the standard scale, where 0 is neutral."""

import numpy as np
import pytest
from scipy import ndimage

from epic_kit.competition.scenarios import Mirror, MirroredCohort, PairedCohort, Quadrants
from epic_kit.models.alignment import Alignment
from epic_kit.models.anchors import LastRating, StimulusTrace, SubjectLeaning
from epic_kit.models.cohort import ChangeSinceLastRating

WANTED = np.nan
RISING = np.linspace((0, 0), (3, -3), 501)


def levels(ratings):
    return np.array([own.mean(0) for own in ratings])


def test_the_last_rating_leans_a_little_to_the_other_viewers(clip):
    known = [clip(0, 0, RISING), clip(1, 0, (-1, -1))]
    wanted = [clip(0, 0, WANTED), clip(9, 0, WANTED), clip(0, 9, WANTED)]
    assert levels(LastRating()(known, wanted)) == pytest.approx(np.array([(2.8, -2.9), (1, -2), (0, 0)]))


def test_a_new_subject_follows_the_others_through_time_or_gets_their_last_level(clip):
    known, wanted = [clip(0, 0, RISING), clip(1, 0, RISING + 1), clip(0, 1, (-4, 4))], [clip(2, 0, WANTED)]
    assert StimulusTrace()(known, wanted)[0] == pytest.approx(RISING + 0.5)
    assert levels(StimulusTrace(same_start=False)(known, wanted))[0] == pytest.approx([3.35, -2.35])


def test_an_outlier_moves_the_typical_trace_less_than_the_mean(clip):
    known = [clip(subject, 0, (rating, rating)) for subject, rating in enumerate((1, 1, 1, 1, -4))]
    typical, mean = (levels(StimulusTrace(typical=each)(known, [clip(9, 0, WANTED)])) for each in (True, False))
    assert (mean == 0).all()
    assert typical == pytest.approx(1, abs=0.05)


def test_a_subject_keeps_their_leaning_on_a_new_stimulus(clip):
    known = [clip(subject, video, (video + subject, video)) for subject in range(3) for video in range(2)]
    leanings = levels(SubjectLeaning()(known, [clip(subject, 7, WANTED) for subject in (0, 2, 9)]))
    assert leanings == pytest.approx(np.array([(-1, 0), (1, 0), (0, 0)]))


def test_the_missing_quadrant_lies_opposite_and_further_for_an_expressive_subject(clip):
    quadrants = np.array([(1.5, 1.5), (-1.5, -1.5), (1.5, -1.5)])
    known = [clip(s, v, gain * level) for s, gain in enumerate((0.5, 1, 1.5)) for v, level in enumerate(quadrants)]
    mild, usual, strong = levels(Mirror()(known, [clip(s, 7, WANTED) for s in range(3)]))
    assert usual == pytest.approx([-0.5, 0.5])
    assert strong[1] > usual[1] > mild[1]


def test_quadrants_are_inferred_from_the_ratings(clip):
    ratings = {3: (2, 1), 0: (1, 0.8), 1: (-0.1, -2), 5: (-1, -1), 2: (1.5, -1), 4: (2, -0.8)}
    groups = Quadrants("quadrants").units([clip(0, video, rating) for video, rating in ratings.items()])
    assert [[c.stimulus for c in group] for group in groups] == [["0", "3"], ["1", "5"], ["2", "4"]]


def test_new_videos_take_the_ratings_of_their_partners(clip):
    """Valence does not follow the track in a line, so only the pairing can find it."""
    videos = [((2, -2), -1.5), ((-2, -1), -0.5), ((2, 1), 0.5), ((-2, 2), 1.5)]
    known = [clip(0, video, rating, track) for video, (rating, track) in enumerate(videos)]
    wanted = [clip(0, 10 - video, WANTED, videos[video][1] + 0.1) for video in (2, 0, 3, 1)]
    assert np.sign(levels(PairedCohort()(known, wanted))).tolist() == [[1, 1], [1, -1], [-1, 1], [-1, -1]]


def test_an_aroused_cohort_is_predicted_aroused(clip):
    known = [clip(0, video, (0, track), track) for video, track in enumerate((-1, -0.5, 0.2))]
    calm, aroused = levels(MirroredCohort()(known, [clip(0, 8, WANTED, -1.0), clip(0, 9, WANTED, 2.0)]))
    assert calm[1] < 0 < 1 < aroused[1]


def test_the_last_rating_moves_as_the_cohorts_bodies_have_since(clip):
    known = [clip(0, video, (0, track), track) for video, track in enumerate((-1.0, 1.0))]
    same, roused = levels(ChangeSinceLastRating()(known, [clip(0, 0, WANTED, -1.0), clip(0, 1, WANTED, 2.5)]))
    assert same == pytest.approx([0, -1])
    assert roused == pytest.approx([0, 2])  # the ridge keeps two thirds of the slope


def cohorts(clip, first, shared_by_all_videos=False):
    rng, known, wanted = np.random.default_rng(0), [], []
    events = 3 * ndimage.gaussian_filter1d(rng.normal(size=(8, 1200)), 2)
    for video, own in enumerate(events[[0] * 8] if shared_by_all_videos else events):
        known += [clip(s, video, RISING, own[:501] + rng.normal(0, 0.5, 501)) for s in range(8)]
        wanted += [clip(s, video, WANTED, own[first:][:251] + rng.normal(0, 0.5, 251), 50) for s in range(8, 12)]
    return known, wanted


@pytest.mark.parametrize("start_s", [0, 23, 50, None], ids=str)
def test_alignment_finds_a_clip_wherever_it_lies_and_keeps_the_anchor_beyond(clip, start_s):
    first, anchor = 700 if start_s is None else 5 * start_s, StimulusTrace(same_start=False)
    known, wanted = cohorts(clip, first)
    expected = anchor(known, wanted)[0] if start_s is None else RISING[first:][:251]
    assert np.abs(Alignment(anchor)(known, wanted)[0] - expected).max() < 0.2


def test_a_match_that_the_wrong_videos_reach_too_is_no_match(clip):
    known, wanted = cohorts(clip, 0, shared_by_all_videos=True)
    anchor = StimulusTrace(same_start=False)
    assert (Alignment(anchor)(known, wanted)[0] == anchor(known, wanted)[0]).all()
