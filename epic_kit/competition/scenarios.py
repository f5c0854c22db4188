"""What is particular to each scenario: what it holds out, and hence its validation, anchor and cohort."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epic_kit.core.clips import Clip
from epic_kit.evaluation import splits
from epic_kit.models import alignment, anchors, cohort


@dataclass(frozen=True)
class Scenario:
    unit: str  # what validation holds out; the number of them says how far it can be trusted
    units: Callable[[Sequence[Clip]], splits.Groups]
    holding: splits.Holding
    anchor: Callable[[Sequence[Clip], Sequence[Clip]], np.ndarray]
    cohort: Callable[[Sequence[Clip], Sequence[Clip]], list[np.ndarray]]
    cohort_prior: float  # the cohort's weight before validation
    mirrored: bool = True  # whether validation can mirror the test; if not, the cohort keeps its prior
    caveat: str = ""  # on reading the cohort's column of the table


SCENARIOS = {
    1: Scenario("videos", splits.videos, splits.ENDINGS, anchors.last_rating, cohort.change_since_last_rating, 0.2),
    2: Scenario(
        "subjects", splits.subjects, splits.WHOLE_RECORDINGS, anchors.video_level, alignment.aligned_ratings, 1.0
    ),
    3: Scenario(
        "quadrants",
        splits.quadrants,
        splits.WHOLE_RECORDINGS,
        anchors.missing_quadrant,
        cohort.missing_quadrant,
        0.8,
        caveat="the cohort also lengthens the anchor's mirror, which needs no test physiology. "
        "Submitting with --ablate physiology shows how much of its gain that is",
    ),
    4: Scenario(
        "videos",
        splits.videos,
        splits.WHOLE_RECORDINGS,
        anchors.any_quadrant,
        cohort.partner_video,
        0.9,
        mirrored=False,
        caveat="a held-out video has no partner in training, as a test video has. In its place stands the prior "
        "that test and training videos pair up one to one, so the table leaves out what pairing adds",
    ),
}
