"""How far the test's physiology can be believed. Validation cannot tell: it sees only training's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus, by_subject
from epic_kit.core.series import Series
from epic_kit.core.trials import Trial
from epic_kit.signals.scaling import means_around


@dataclass(frozen=True)
class Trust:
    beyond: float = 3.0  # a track is unlike training's if it is this many times as restless, or as still, as any there
    half_reliable: int = 6  # viewers at which their mean is about half the stimulus's doing and half their own
    doubtful_sd: float = 2.0  # viewers' agreement counts for nothing up to this far above chance,
    certain_sd: float = 4.0  # and fully from here
    points: int = 12  # of a clip, at which viewers are compared
    shuffles: int = 200

    def familiar(self, train: Sequence[Trial], test: Sequence[Trial]) -> tuple[list[Trial], int]:
        """The test trials, with a gap for each track that is unlike all of training's; and how many have one."""
        seen = np.array([_restlessness(trial.inputs) for trial in train])
        stillest, liveliest = np.fmin.reduce(seen) / self.beyond, np.fmax.reduce(seen) * self.beyond
        trials = []
        for trial in test:
            own = _restlessness(trial.inputs)
            if (strange := (own < stillest) | (own > liveliest)).any():
                values = np.where(strange, np.nan, trial.inputs.values)
                trial = replace(trial, inputs=replace(trial.inputs, values=values))
            trials.append(trial)
        return trials, sum(new is not old for new, old in zip(trials, test, strict=True))

    def of_cohort(self, viewers: float, validated: float) -> float:
        """How far a cohort counts beside those of the size that validation weighed. A lone viewer is no cohort."""
        own, usual = ((n - 1) / (n - 1 + self.half_reliable) for n in (viewers, max(viewers, validated, 2)))
        return own / usual

    def of_test(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> float:
        """From 0 to 1: whether the wanted clips' viewers agree on how the stimuli differ.

        Bodies that answer the stimuli do; noise and drift do not. With so few viewers or stimuli that not even as
        many of the known ones would agree for certain, there is no telling, and so no reason for doubt.
        """
        subjects, stimuli = len(by_subject(wanted)), len(by_stimulus(wanted))
        if min(subjects, stimuli) < 2 or (found := self.agreement_sd(wanted)) >= self.certain_sd:
            return 1.0
        rng, expected = np.random.default_rng(0), []
        for _ in range(5):
            people = rng.permutation(list(by_subject(known)))[:subjects]
            shown = rng.permutation(list(by_stimulus(known)))[:stimuli]
            expected.append(self.agreement_sd([c for c in known if c.subject in people and c.stimulus in shown]))
        return max(self._ramp(found), 1 - self._ramp(float(np.median(expected))))

    def agreement_sd(self, clips: Sequence[Clip]) -> float:
        """How alike two halves of the viewers find the stimuli's differences, over all ways to halve them.

        It is in standard deviations above chance, which is each viewer's stimuli shuffled.
        """
        viewers, stimuli = by_subject(clips), list(by_stimulus(clips))
        if min(len(viewers), len(stimuli)) < 2:
            return 0.0
        responses = np.zeros((len(viewers), len(stimuli), self.points * len(clips[0].features.names)), np.float32)
        for row, own in zip(responses, viewers.values(), strict=True):
            values = np.array([self._response(clip.features) for clip in own])
            row[[stimuli.index(clip.stimulus) for clip in own]] = values - values.mean(0)
        orders = np.tile(np.arange(len(stimuli)), (self.shuffles + 1, len(viewers), 1))
        orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=2)
        rows = np.arange(len(viewers))[:, None]
        found, *by_chance = (float(np.square(responses[rows, order].sum(0)).sum()) for order in orders)
        return float((found - np.mean(by_chance)) / (np.std(by_chance) + 1e-4 * found + 1e-9))

    def _response(self, features: Series) -> np.ndarray:
        steps = ((np.arange(self.points) + 0.5) * len(features) / self.points).astype(int)
        return means_around(features.values, steps, len(features) // (2 * self.points)).ravel()

    def _ramp(self, sd: float) -> float:
        return float(np.clip((sd - self.doubtful_sd) / (self.certain_sd - self.doubtful_sd), 0, 1))


def _restlessness(series: Series) -> np.ndarray:
    """Each column's mean absolute change from step to step; NaN if it has none."""
    changes = np.abs(np.diff(series.values, axis=0))
    count = np.isfinite(changes).sum(0)
    return np.nansum(changes, 0) / np.where(count, count, np.nan)
