"""A task cut into its validation splits, and the examples that each split's member learns from."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings
from epic_kit.evaluation.splitters import Groups
from epic_kit.evaluation.task import Task
from epic_kit.models.learners import Examples, Learner, Member
from epic_kit.models.predictions import ANCHOR
from epic_kit.models.trust import hiding
from epic_kit.signals.scaling import as_clips

FEWEST_SPLITS = 5  # even a lone member trains on four fifths, where there is that much to divide
FEWEST_EXAMPLES = 3  # of a clip


class Plan:
    """The splits depend on `split_seed` and on how many there are, and on no other setting."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.method, self.settings = task, task.method, settings
        test, self.unfamiliar = [replace(trial, labels=None) for trial in task.test], 0
        if settings.anchor and settings.inputs == "tracks":
            test, self.unfamiliar = self.method.trust.familiar(task.train, test)
        clips = as_clips(task.train + test, task.targets, settings)
        self.strangers: list[str] = []  # the tracks that are set aside in all test trials
        if settings.uses_cohort and (mask := self.method.trust.strangers(task.train, test, clips[-len(test) :])).any():
            self.strangers = np.array(test[0].inputs.names)[mask].tolist()
            clips = as_clips(task.train + [hiding(trial, mask) for trial in test], task.targets, settings)
        self.train, self.test = clips[: len(task.train)], clips[len(task.train) :]
        units = _units(task, self.train)
        count = min(len(units), max(settings.members, FEWEST_SPLITS))
        order = np.random.default_rng(settings.split_seed).permutation(len(units))
        self.groups = [[clip for unit in order[start::count] for clip in units[unit]] for start in range(count)]
        self.splits = [self.method.splitter.validation(self.groups, n) for n in range(min(count, settings.members))]
        self.examples = cache(self._examples)

    def members(self, learner: Learner, folder: Path) -> list[Member]:
        """A member for each split, to be saved in `folder`."""
        members = []
        for split in range(len(self.splits)):
            entropy = [self.settings.seed, zlib.crc32(self.task.id.encode()), split]
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            name = f"{self.task.id} member {split}"
            members.append(Member(name, seed, learner.path(folder, split), partial(self.examples, split)))
        return members

    @cached_property
    def validated_viewers(self) -> float:
        """The usual size of a cohort in validation."""
        return float(np.median([len(clips) for group in self.groups for clips in by_stimulus(group).values()]))

    def mean_rating(self, split: int) -> np.ndarray:
        """Of a member's examples: all that a learner could learn from inputs without information."""
        return np.concatenate([clip.labels for clip in self.examples(split).clips]).mean(0)

    def _examples(self, split: int) -> Examples:
        """Without anchors the targets are the ratings.

        With them, they are the ratings and then their residuals from an anchor that was made without them. Each is
        taken about its mean, which leaves only what physiology can tell.
        """
        settings = self.settings
        if not settings.anchor:
            clips = self._spread([self.splits[split].known])[0]
            return Examples(clips, np.concatenate([clip.labels for clip in clips], dtype=np.float32))
        inner = self.method.splitter.examples(self.groups, split, settings.settling)
        held = self._spread([each.held for each in inner])
        anchors = [
            rows
            for each, clips in zip(inner, held, strict=True)
            for rows in (
                self.method.anchors[ANCHOR](each.known, clips) if each.known else [0 * c.labels for c in clips]
            )
        ]
        clips = [clip for own in held for clip in own]
        labels = np.concatenate([clip.labels for clip in clips])
        targets = np.hstack([labels, labels - np.concatenate(anchors)])
        return Examples(clips, (targets - targets.mean(0)).astype(np.float32))

    def _spread(self, groups: Groups) -> Groups:
        """Each trial gets the same share of the examples, however many clips it has."""
        pieces = Counter(clip.name for clips in groups for clip in clips)
        share = self.settings.examples / len(pieces)
        return [[c.spread(max(FEWEST_EXAMPLES, round(share / pieces[c.name]))) for c in clips] for clips in groups]


def split_count(task: Task, settings: Settings) -> int:
    """How many members a task gets. It refuses a task that a `Plan` would refuse, without the work of making one."""
    clips = as_clips(task.train, task.targets, Settings(inputs="raw", normalise=False))
    return min(len(_units(task, clips)), settings.members)


def _units(task: Task, train: Sequence[Clip]) -> Groups:
    splitter = task.method.splitter
    if len(units := splitter.units(train)) < 2:
        raise EpicError(f"{task.id} cannot be validated: its training set needs at least two {splitter.unit}.")
    return units
