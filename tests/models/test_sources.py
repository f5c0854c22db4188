"""Anchors and cohorts, on cases whose answers are known."""

import numpy as np
import pytest
from scipy import ndimage

from epic_kit.evaluation import splits
from epic_kit.models import alignment, anchors, cohort

WANTED = np.nan


def test_the_last_rating_leans_a_little_to_the_other_viewers(clip):
    rising = np.linspace((5, 5), (8, 2), 501)
    known = [clip(0, 0, rising), clip(1, 0, (4, 4))]
    wanted = [clip(0, 0, WANTED), clip(9, 0, WANTED), clip(0, 9, WANTED)]
    assert anchors.last_rating(known, wanted) == pytest.approx(np.array([(7.8, 2.1), (6, 3), (5, 5)]))


def test_a_new_subject_gets_the_videos_level(clip):
    known = [clip(0, 0, (7, 3)), clip(1, 0, (8, 4)), clip(0, 1, (1, 9))]
    assert anchors.video_level(known, [clip(2, 0, WANTED), clip(2, 5, WANTED)]).tolist() == [[7.5, 3.5], [5, 5]]


def test_the_missing_quadrant_lies_opposite_and_further_for_an_expressive_subject(clip):
    levels = np.array([(1.5, 1.5), (-1.5, -1.5), (1.5, -1.5)])
    known = [clip(s, v, 5 + gain * level) for s, gain in enumerate((0.5, 1, 1.5)) for v, level in enumerate(levels)]
    mild, usual, strong = anchors.missing_quadrant(known, [clip(s, 7, WANTED) for s in range(3)])
    assert usual == pytest.approx([4.5, 5.5])
    assert strong[1] > usual[1] > mild[1]


def test_quadrants_are_inferred_from_the_ratings(clip):
    ratings = {3: (7, 6), 0: (6, 5.8), 1: (4.9, 3), 5: (4, 4), 2: (6.5, 4), 4: (7, 4.2)}
    groups = splits.quadrants([clip(0, video, rating) for video, rating in ratings.items()])
    assert [[c.video for c in group] for group in groups] == [[0, 3], [1, 5], [2, 4]]


def test_new_videos_take_the_ratings_of_their_partners(clip):
    """Valence does not follow the trait in a line, so only the pairing can find it."""
    videos = [((7, 3), -1.5), ((3, 4), -0.5), ((7, 6), 0.5), ((3, 7), 1.5)]
    known = [clip(0, video, rating, trait) for video, (rating, trait) in enumerate(videos)]
    wanted = [clip(0, 10 - video, WANTED, videos[video][1] + 0.1) for video in (2, 0, 3, 1)]
    predicted = np.array([values.mean(0) for values in cohort.partner_video(known, wanted)])
    assert np.sign(predicted - 5).tolist() == [[1, 1], [1, -1], [-1, 1], [-1, -1]]


def test_an_aroused_cohort_is_predicted_aroused(clip):
    known = [clip(0, video, (5, 5 + trait), trait) for video, trait in enumerate((-1, -0.5, 0.2))]
    calm, aroused = cohort.missing_quadrant(known, [clip(0, 8, WANTED, -1.0), clip(0, 9, WANTED, 2.0)])
    assert calm[0, 1] < 5 < 6 < aroused[0, 1]


@pytest.mark.parametrize("start_s", [0, 23, 50, None], ids=str)
def test_alignment_finds_a_clip_wherever_it_lies_and_keeps_the_anchor_beyond(clip, start_s):
    rng = np.random.default_rng(0)
    ratings = np.linspace((2, 8), (8, 2), 501)
    first = 700 if start_s is None else 5 * start_s
    known, wanted = [], []
    for video, events in enumerate(3 * ndimage.gaussian_filter1d(rng.normal(size=(8, 1200)), 2)):
        known += [clip(s, video, ratings, events[:501] + rng.normal(0, 0.5, 501)) for s in range(8)]
        wanted += [clip(s, video, WANTED, events[first:][:251] + rng.normal(0, 0.5, 251), 50) for s in range(8, 12)]
    expected = anchors.video_level(known, wanted)[0] if start_s is None else ratings[first:][:251]
    assert np.abs(alignment.aligned_ratings(known, wanted)[0] - expected).max() < 0.2
