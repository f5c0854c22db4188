"""One official fold, cut into its members' validation folds, and what each member is taught."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epic_kit.competition.load import FoldData
from epic_kit.competition.scenarios import SCENARIOS
from epic_kit.core.clips import Clip, as_clips, by_video
from epic_kit.core.constants import NEUTRAL
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings
from epic_kit.evaluation.splits import Groups, Split

FEWEST_FOLDS = 5  # even a lone member trains on four fifths, where there is that much to divide
WINDOWS_PER_CLIP = 64, 2048  # that a member draws from: as many as it will see, within these bounds


class Plan:
    def __init__(self, data: FoldData, settings: Settings) -> None:
        self.id, self.settings, self.scenario = data.id, settings, SCENARIOS[data.id.scenario]
        clips = as_clips(data.train + data.test, settings)
        self.train, self.test = clips[: len(data.train)], clips[len(data.train) :]
        units = _units(data, self.train)
        count = min(len(units), max(settings.members, FEWEST_FOLDS))
        order = np.random.default_rng(settings.seed).permutation(len(units))
        self.groups = [[clip for unit in order[start::count] for clip in units[unit]] for start in range(count)]
        self.members = [Member(self, index, len(order[index::count])) for index in range(min(count, settings.members))]

    @cached_property
    def validated_viewers(self) -> float:
        """The usual size of a cohort in validation."""
        return float(np.median([len(clips) for group in self.groups for clips in by_video(group).values()]))


def require_validation(data: FoldData) -> None:
    """Refuse a fold that a `Plan` would refuse, without the work of making one."""
    _units(data, as_clips(data.train, Settings(normalise=False)))


def _units(data: FoldData, train: list[Clip]) -> Groups:
    scenario = SCENARIOS[data.id.scenario]
    if len(units := scenario.units(train)) < 2:
        raise EpicError(f"{data.id} cannot be validated: its training set needs at least two {scenario.unit}.")
    return units


@dataclass(frozen=True, eq=False)
class Member:
    plan: Plan
    index: int
    units: int  # how many of the scenario's units it is validated on

    def __str__(self) -> str:
        return f"{self.plan.id} member {self.index}"

    @property
    def seed(self) -> int:
        fold = self.plan.id
        sequence = np.random.SeedSequence([self.plan.settings.seed, fold.scenario, fold.fold or 0, self.index])
        return int(sequence.generate_state(1)[0])

    @cached_property
    def split(self) -> Split:
        return self.plan.scenario.holding.validation(self.plan.groups, self.index)

    def lessons(self) -> tuple[list[Clip], np.ndarray]:
        """Clips with equally many labels each, as every file counts the same, and targets [labels, outputs].

        Without anchors the targets are the ratings about neutral. With them, they are the ratings about their own
        mean, which leaves only what physiology can tell, and the ratings about an anchor that was made without them.
        """
        plan, settings = self.plan, self.plan.settings
        clips, starts = self.split.known, [np.full((len(self.split.known), 2), NEUTRAL)]
        if settings.anchor:
            splits = plan.scenario.holding.lessons(plan.groups, self.index)
            clips = [clip for split in splits for clip in split.held]
            anchors = np.concatenate([plan.scenario.anchor(split.known, split.held) for split in splits])
            starts = [np.full_like(anchors, NEUTRAL), anchors]
        count = int(np.clip(settings.steps * settings.batch // len(clips), *WINDOWS_PER_CLIP))
        clips = [clip.spread(count) for clip in clips]
        labels = np.stack([clip.labels for clip in clips])
        targets = np.concatenate([labels - start[:, None] for start in starts], axis=-1)
        if settings.anchor:
            targets[..., :2] -= targets[..., :2].mean((0, 1))
        return clips, targets.reshape(-1, output_count(settings)).astype(np.float32)


def output_count(settings: Settings) -> int:
    return 4 if settings.anchor else 2
