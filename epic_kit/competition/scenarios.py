"""The official folds as tasks. What a scenario holds out decides its validation, anchor, cohort and priors.

The mirrored quadrant, the pairing of videos and the priors rest on the competition's published design and on CASE.
They belong here, and no study uses them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import Fold
from epic_kit.competition.load import FoldData, load_folds
from epic_kit.core.clips import Clip, by_stimulus, grouped
from epic_kit.core.constants import DIMENSIONS, HIGHEST, LOWEST
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.core.trials import Targets, Trial
from epic_kit.evaluation.splitters import AcrossGap, Groups, Spans, WholeTrials
from epic_kit.evaluation.task import DataSet, Method, Task
from epic_kit.models.alignment import Alignment
from epic_kit.models.anchors import LEVEL_S, LastRating, PersonalLevel, StimulusTrace, stimulus_levels
from epic_kit.models.blend import Blend
from epic_kit.models.cohort import ChangeSinceLastRating, Cohort, Regression
from epic_kit.models.predictions import ANCHOR
from epic_kit.signals.extractor import Extractor

TARGETS = Targets(dict.fromkeys(DIMENSIONS, (LOWEST, HIGHEST)))
GAP_MS = 30_000  # in scenario 1, from the last known label to the first scored one
KNOWN_QUADRANTS = 3
SAME_LENGTH_MS = 1000
SHORTER = 0.9  # a test recording below this share of a training recording's length was cut from a longer one

_KNOWN_VIDEOS = Blend("stimulus", anchors={ANCHOR: 1.0}, anchor_cases="none", direct=1.0, overrule_se=1.5)
# Without one of its three or four units a training set is lopsided, so validation thinks too little of the learners.
_NEW_VIDEOS = replace(_KNOWN_VIDEOS, residual=0.3, direct_cases="one", overrule_se=3.0)
BLENDS = {
    1: replace(_KNOWN_VIDEOS, cohort=0.2, direct_cases="one"),
    2: replace(_KNOWN_VIDEOS, unit="subject", cohort=1.0),
    3: replace(_NEW_VIDEOS, unit_size=2, cohort=0.8, direct=0.3),
    4: replace(_NEW_VIDEOS, cohort=0.9, cohort_cases="one", direct=0.7),
}


@dataclass(frozen=True)
class Mirror:
    """The quadrants lie around neutral, so the missing one lies opposite the known ones."""

    reach: float = 1.0  # four balanced quadrants would give 3, unrelated ones 0
    personal: PersonalLevel = PersonalLevel()

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        levels, videos = np.array([*stimulus_levels(known, self.personal.level_s).values()]), by_stimulus(wanted)
        return self.personal(
            known, wanted, dict(zip(videos, self.weights(len(levels), len(videos)) @ levels, strict=True))
        )

    def weights(self, known: int, wanted: int) -> np.ndarray:
        """[wanted videos, known videos]. With fewer than three quadrants it reaches less far."""
        return np.full((wanted, known), -self.reach / max(known, KNOWN_QUADRANTS * wanted))


@dataclass(frozen=True)
class MirroredCohort(Cohort):
    """The regression, and the mirror image of what it leaves unexplained."""

    mirror: Mirror = Mirror()

    def correction(self, fitted: Regression) -> np.ndarray:
        return self.mirror.weights(len(fitted.known_levels), len(fitted.wanted_levels))


@dataclass(frozen=True)
class PairedCohort(Cohort):
    """The regression, corrected by the known video that moved bodies most alike. Without partners, it stands alone."""

    share: float = 0.8  # of the regression's error on a video that recurs on the other video of its quadrant
    temperature: float = 0.2  # in units of the mean squared distance between unrelated videos

    def correction(self, fitted: Regression) -> np.ndarray:
        """A soft one-to-one pairing (Sinkhorn), in which each row and each column sums to 1."""
        wanted, known = (features - features.mean(0) for features in (fitted.wanted_features, fitted.known_features))
        if not 1 < len(wanted) == len(known):
            if len(wanted) > 1:
                log.warning("%d test videos cannot be paired with %d known ones.", len(wanted), len(known))
            return super().correction(fitted)
        distances = ((wanted[:, None] - known) ** 2).sum(-1)
        pairing = np.exp(-(distances / (self.temperature * distances.mean() + 1e-12)).clip(max=50))
        for _ in range(50):
            pairing /= pairing.sum(0)
            pairing /= pairing.sum(1, keepdims=True)
        return self.share * pairing


@dataclass(frozen=True)
class Quadrants(WholeTrials):
    def units(self, clips: Sequence[Clip]) -> Groups:
        """Three equal groups of videos, each as close as can be in its ratings' direction from neutral."""
        levels, of_video = stimulus_levels(clips, LEVEL_S), by_stimulus(clips)
        around = sorted(levels, key=lambda video: np.arctan2(*levels[video]))
        directions = {video: level / (np.linalg.norm(level) + 1e-9) for video, level in levels.items()}

        def agreement(cut: list[np.ndarray]) -> float:
            return sum(float(np.linalg.norm(np.sum([directions[video] for video in part], 0))) for part in cut)

        count = min(KNOWN_QUADRANTS, len(around))
        best = max((np.array_split(np.roll(around, turn), count) for turn in range(len(around))), key=agreement)
        parts = sorted(sorted(map(int, part)) for part in best)
        return [[clip for video in part for clip in of_video[str(video)]] for part in parts]


def load_tasks(folds: Sequence[Fold], data: Path, settings: Settings, extractors: Sequence[Extractor] = ()) -> DataSet:
    loaded = load_folds(folds, settings.inputs, settings.channels, extractors)
    tasks = [Task(x.id.path, [*x.train], [*x.test], TARGETS, method_for(x), x.digests, x.gaps) for x in loaded]
    return DataSet(tasks, loaded[0].sensors, tuple(extractors), data)


def method_for(fold: FoldData) -> Method:
    scenario, spans = fold.id.scenario, Spans.of(fold.test)
    blend = BLENDS[scenario]
    if scenario == 1:
        return Method(AcrossGap("videos", spans, GAP_MS), {ANCHOR: LastRating()}, ChangeSinceLastRating(), blend)
    known, wanted = _lengths_ms(fold.train), _lengths_ms(fold.test)
    alike = all(abs(length - known.get(video, length)) <= SAME_LENGTH_MS for video, length in wanted.items())
    if (alike and scenario == 2) or np.median([*wanted.values()]) >= SHORTER * np.median([*known.values()]):
        spans = replace(spans, rated_ms=np.inf)
    if scenario == 2:
        # Recordings as long as training's start where those do, unless all are windows of one length with margins.
        uncut = np.ptp([*wanted.values()]) > SAME_LENGTH_MS or spans.before_ms < SAME_LENGTH_MS
        anchor = StimulusTrace(same_start=bool(alike and uncut))
        anchors = {ANCHOR: anchor}
        if anchor.same_start:  # only then does validation show the moments that the test asks for
            anchors["typical"] = replace(anchor, typical=True)
            blend = replace(blend, anchors={ANCHOR: 1.0, "typical": 0.0}, anchor_cases="units")
        return Method(WholeTrials("subjects", spans), {**anchors}, Alignment(anchor, same_start=0.5 * alike), blend)
    if scenario == 3:
        caveat = "the cohort also lengthens the anchor's mirror, which rests on the design and not on physiology"
        return Method(Quadrants("quadrants", spans), {ANCHOR: Mirror()}, MirroredCohort(), blend, caveat=caveat)
    caveat = (
        "a held-out video has no partner in training, as a test video has. In its place stands the prior that test "
        "and training videos pair up one to one, so validation leaves out what pairing adds"
    )
    return Method(WholeTrials("videos", spans), {ANCHOR: PersonalLevel()}, PairedCohort(), blend, caveat=caveat)


def _lengths_ms(trials: Sequence[Trial]) -> dict[str, float]:
    """Each video's usual recording."""
    videos = grouped(trials, lambda trial: trial.stimulus)
    return {
        video: float(np.median([t.inputs.end_ms - t.inputs.start_ms for t in own])) for video, own in videos.items()
    }
