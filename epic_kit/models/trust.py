"""How far the test's physiology can be believed. Validation cannot tell: it sees only training's."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus, by_subject
from epic_kit.core.series import Series
from epic_kit.core.trials import Trial
from epic_kit.signals.scaling import means_around
from epic_kit.signals.tracks import BUILT_IN


@dataclass(frozen=True)
class Trust:
    beyond: float = 10.0  # a trial is unlike training's if it is this many times as restless, or as still, as any there
    # A sensor is unlike training's if its usual texture in the test lies this far from theirs, in their trials'
    # standard deviations; and further by the uncertainty of both, which falls with the root of their subjects.
    texture_sd: float = 1.3
    recognised: float = 0.4  # or if the test keeps less than this share of how subjects differ in level or restlessness
    half_reliable: int = 6  # viewers at which their mean is about half the stimulus's doing and half their own
    doubtful_sd: float = 2.0  # viewers' agreement counts for nothing up to this far above chance,
    certain_sd: float = 4.0  # and fully from here
    points: int = 12  # of a clip, at which viewers are compared
    shuffles: int = 200
    subsets: int = 12

    def familiar(self, train: Sequence[Trial], test: Sequence[Trial]) -> tuple[list[Trial], int]:
        """The test trials, with a gap for each sensor that is unlike all of training's; and how many have one."""
        seen = np.array([_restlessness(trial.inputs.values) for trial in train])
        stillest, liveliest = np.fmin.reduce(seen) / self.beyond, np.fmax.reduce(seen) * self.beyond
        sensors, trials = _sensors(train[0].inputs.names), []
        for trial in test:
            own = _restlessness(trial.inputs.values)
            strange = (own < stillest) | (own > liveliest)
            trials.append(hiding(trial, np.isin(sensors, sensors[strange])) if strange.any() else trial)
        return trials, sum(new is not old for new, old in zip(trials, test, strict=True))

    def strangers(self, train: Sequence[Trial], test: Sequence[Trial], wanted: Sequence[Clip]) -> np.ndarray:
        """[tracks]: those of sensors that behave unlike training's throughout the test, as loose or drifting ones do.

        A new stimulus can do that too. So a sensor stays if the viewers in `wanted` agree on how the stimuli differ,
        unless neither its level nor its restlessness tells the subjects apart any more.
        """
        steps = int(np.median([len(trial.inputs) for trial in test]))
        seen, found = (np.array([_texture(t.inputs.values[-steps:]) for t in trials]) for trials in (train, test))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a dead sensor has no median
            low, middle, high = np.nanquantile(seen, [0.25, 0.5, 0.75], axis=0)
            away = np.fmax.reduce(np.abs(np.nanmedian(found, 0) - middle) / ((high - low) / 1.35 + 0.02))
        limit = self.texture_sd * (1 + sum(len({t.subject for t in trials}) ** -0.5 for trials in (train, test)))
        levels = [np.array([_mean(t.inputs.values) for t in trials]) for trials in (train, test)]
        sensors = _sensors(train[0].inputs.names)
        strange = np.zeros(len(sensors), bool)
        for own in (sensors == sensor for sensor in set(sensors)):
            traits = (seen[:, 0], found[:, 0]), levels
            lost = [self._unrecognised(train, test, old[:, own], new[:, own]) for old, new in traits]
            if all(lost):
                strange |= own
            elif (
                any(lost) or (away[own] > limit).sum() > np.isfinite(away[own]).sum() / 2
            ):  # in most of the sensor's tracks
                strange |= own & (self.agreement_sd(wanted, np.tile(own, 2)) < self.certain_sd)
        return strange

    def _unrecognised(self, train: Sequence[Trial], test: Sequence[Trial], old: np.ndarray, new: np.ndarray) -> bool:
        """Whether the subjects differ steadily in a trait [trials, tracks] throughout training, but not in the test."""
        first = np.isin([trial.stimulus for trial in train], list(dict.fromkeys(t.stimulus for t in train))[::2])
        subjects, others = np.array([t.subject for t in train]), np.array([t.subject for t in test])
        halves = [_alike(track[first], subjects[first], track[~first], subjects[~first]) for track in old.T]
        (expected, count), best = max(halves), halves.index(max(halves))
        kept, shared = _alike(old[:, best], subjects, new[:, best], others)
        return expected * np.sqrt(min(count, shared)) > self.doubtful_sd + 1 and kept < self.recognised * expected

    def of_cohort(self, viewers: float, validated: float) -> float:
        """How far a cohort counts beside those of the size that validation weighed. A lone viewer is no cohort."""
        own, usual = ((n - 1) / (n - 1 + self.half_reliable) for n in (viewers, max(viewers, validated, 2)))
        return own / usual

    def of_test(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> float:
        """From 0 to 1: whether the wanted clips' viewers agree on how the stimuli differ.

        Bodies that answer the stimuli do; noise and drift do not. Where as many known viewers and stimuli do not
        agree either, as two new films may be of one kind, there is no telling, and so no reason for doubt.
        """
        subjects, stimuli, rated = len(by_subject(wanted)), list(by_stimulus(wanted)), list(by_stimulus(known))
        if min(subjects, len(stimuli)) < 2 or (found := self.agreement_sd(wanted)) >= self.certain_sd:
            return 1.0
        rng, expected, same = np.random.default_rng(0), [], set(stimuli) <= set(rated)
        for _ in range(self.subsets):
            people = set(rng.permutation(list(by_subject(known)))[:subjects])
            shown = set(stimuli if same else rng.permutation(rated)[: len(stimuli)])
            expected.append(self.agreement_sd([c for c in known if c.subject in people and c.stimulus in shown]))
        return max(self._ramp(found), 1 - self._ramp(float(np.median(expected)) if same else min(expected)))

    def agreement_sd(self, clips: Sequence[Clip], features: np.ndarray | slice = slice(None)) -> float:
        """How alike two halves of the viewers find the stimuli's differences, over all ways to halve them.

        It is in standard deviations above chance, which is each viewer's stimuli shuffled.
        """
        viewers, stimuli = by_subject(clips), list(by_stimulus(clips))
        if min(len(viewers), len(stimuli)) < 2:
            return 0.0
        responses = np.zeros((len(viewers), len(stimuli), self._response(clips[0].features, features).size), np.float32)
        for row, own in zip(responses, viewers.values(), strict=True):
            values = np.array([self._response(clip.features, features) for clip in own])
            row[[stimuli.index(clip.stimulus) for clip in own]] = values - values.mean(0)
        orders = np.tile(np.arange(len(stimuli)), (self.shuffles + 1, len(viewers), 1))
        orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=2)
        rows = np.arange(len(viewers))[:, None]
        found, *by_chance = (float(np.square(responses[rows, order].sum(0)).sum()) for order in orders)
        return float((found - np.mean(by_chance)) / (np.std(by_chance) + 1e-4 * found + 1e-9))

    def _response(self, features: Series, columns: np.ndarray | slice) -> np.ndarray:
        steps = ((np.arange(self.points) + 0.5) * len(features) / self.points).astype(int)
        return means_around(features.values[:, columns], steps, len(features) // (2 * self.points)).ravel()

    def _ramp(self, sd: float) -> float:
        return float(np.clip((sd - self.doubtful_sd) / (self.certain_sd - self.doubtful_sd), 0, 1))


def hiding(trial: Trial, tracks: np.ndarray) -> Trial:
    """With a gap throughout each of the tracks that the mask names."""
    return replace(trial, inputs=replace(trial.inputs, values=np.where(tracks, np.nan, trial.inputs.values)))


def _sensors(tracks: Sequence[str]) -> np.ndarray:
    """For each track, a name that it shares with the others from its sensor."""
    extractors = {track: extractor.name for extractor in BUILT_IN for track in extractor.tracks}
    return np.array([extractors.get(track, track) for track in tracks])


def _mean(values: np.ndarray) -> np.ndarray:
    """Of each column's known values; NaN if it has none."""
    count = np.isfinite(values).sum(0)
    return np.nansum(values, 0, dtype=float) / np.where(count, count, np.nan)


def _restlessness(values: np.ndarray) -> np.ndarray:
    return _mean(np.abs(np.diff(values, axis=0)))


def _texture(values: np.ndarray) -> np.ndarray:
    """[4, tracks]: how large the changes from step to step are, how abrupt, how bunched, and how lopsided."""
    changes = np.diff(values, axis=0).astype(float)
    size, spread = _mean(np.abs(changes)) + 1e-9, np.sqrt(_mean(changes**2)) + 1e-9
    logarithms = np.log([size, _restlessness(changes) / size + 1e-3, spread / size])
    return np.vstack([logarithms, _mean(changes**3) / spread**3])


def _alike(a: np.ndarray, a_subjects: np.ndarray, b: np.ndarray, b_subjects: np.ndarray) -> tuple[float, int]:
    """The rank correlation of the subjects' means in two sets of trials, and the number of subjects in both."""
    both = sorted(set(a_subjects[np.isfinite(a)]) & set(b_subjects[np.isfinite(b)]))
    if len(both) < 3:
        return 0.0, 0
    means = [[np.nanmean(x[own == subject]) for subject in both] for x, own in ((a, a_subjects), (b, b_subjects))]
    return float(np.corrcoef(np.argsort(np.argsort(means)))[0, 1]), len(both)
