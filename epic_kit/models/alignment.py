"""Finding where in a known stimulus some new subjects' clips lie, from their pooled physiology.

A film startles everyone at the same moments. Where the new cohort's tracks match the known cohort's at some offset,
and better than those of the wrong stimuli do, the known ratings at that offset are the prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its parts when first used

from epic_kit.core.clips import Clip, by_stimulus
from epic_kit.core.series import Series
from epic_kit.models.anchors import StimulusTrace, ratings_of
from epic_kit.models.cohort import pooled
from epic_kit.signals.scaling import means_around
from epic_kit.signals.sensor import TRACK_HZ


@dataclass(frozen=True)
class Alignment:
    anchor: StimulusTrace  # it stands where nothing matches
    same_start: float = 0.0  # the prior probability that the clips start where the known ones do
    trend_s: float = 15.0  # slower changes than this do not tell the time
    independent_s: float = 1.3  # tracks this far apart count as separate evidence
    match: float = 0.3  # the expected concordance at the right offset, and its uncertainty
    beyond: float = 0.5  # the prior probability that a clip starts after the known part of every stimulus
    own_offset: float = 0.05  # the prior probability that a stimulus was cut at another place than the rest
    chance: float = 0.05  # a match that this share of wrong pairings reaches is no match
    pairings: int = 200

    def __call__(self, known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
        rated, asked, anchors = by_stimulus(known), by_stimulus(wanted), self.anchor(known, wanted)
        stimuli = [stimulus for stimulus in asked if stimulus in rated]
        if self.anchor.same_start or len(stimuli) < 2:
            return anchors
        old, new = ([self._swings(clips[stimulus]) for stimulus in stimuli] for clips in (rated, asked))
        # [new, old, offsets]: one entry for each offset into the longest stimulus, and a last one for "beyond".
        offsets = max(map(len, old))
        evidence = np.array([[np.pad(self._log_odds(a, b), (0, offsets + 1 - len(a))) for a in old] for b in new])
        prior = np.append(np.full(offsets, (1 - self.beyond) / offsets), self.beyond) * (1 - self.same_start)
        prior[0] += self.same_start
        if not self._beats_chance(evidence, prior):
            return anchors

        own = np.diagonal(evidence).T
        predictions = dict(zip(wanted, anchors, strict=True))
        for stimulus, odds in zip(stimuli, own, strict=True):
            others = scipy.special.softmax(own.sum(0) - odds + np.log(prior))
            belief = scipy.special.softmax(odds + np.log((1 - self.own_offset) * others + self.own_offset * prior))
            level = np.mean([clip.level(self.anchor.level_s) for clip in rated[stimulus]], 0)
            shift = _overlapping(ratings_of(rated[stimulus]).mean(0) - level, belief[:-1, None])
            trace = Series(0.0, TRACK_HZ, (), level + np.pad(shift, ((0, 1), (0, 0))))
            predictions |= {clip: trace.at(clip.elapsed_ms) for clip in asked[stimulus]}
        return [predictions[clip] for clip in wanted]

    def _beats_chance(self, evidence: np.ndarray, prior: np.ndarray) -> bool:
        """Whatever all recordings share, such as how a filter starts, matches the wrong stimuli just as well."""
        count, rng = len(evidence), np.random.default_rng(0)
        orders = np.array([rng.permutation(count) for _ in range(self.pairings)])
        wrong = np.empty_like(orders)
        np.put_along_axis(wrong, orders, np.roll(orders, 1, axis=1), axis=1)  # no stimulus with itself
        totals = [evidence[np.arange(count), pairing].sum(0) for pairing in (np.arange(count), *wrong)]
        right, *others = scipy.special.logsumexp(np.array(totals) + np.log(prior), axis=1)
        return right > 0 and np.mean(np.array(others) >= right) < self.chance

    def _swings(self, clips: Sequence[Clip]) -> np.ndarray:
        mean = pooled(clips, lambda clip, time_ms: np.nan_to_num(clip.inputs.at(time_ms))).values
        return mean - means_around(mean, np.arange(len(mean)), round(self.trend_s * TRACK_HZ) // 2)

    def _log_odds(self, known: np.ndarray, new: np.ndarray) -> np.ndarray:
        """For each offset of `new` into `known`: the evidence that they show the same events, against unrelated ones.

        Their concordance over the overlap is about normal after Fisher's transform, around 0 if they are unrelated.
        """
        steps = np.minimum(len(new), len(known) - np.arange(len(known)))
        known_sums, new_sums = (np.append(0, np.cumsum((x**2).sum(1))) for x in (known, new))
        power = known_sums[np.arange(len(known)) + steps] - known_sums[:-1] + new_sums[steps]
        agreement = np.arctanh((2 * _overlapping(known, new).sum(1) / (power + 1e-6)).clip(-0.99, 0.99))
        by_chance = self.independent_s * TRACK_HZ / steps
        return _log_normal(agreement - self.match, by_chance + self.match**2) - _log_normal(agreement, by_chance)


def _overlapping(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each offset of `b` into `a` and each column: the sum of their products where they overlap."""
    size = scipy.fft.next_fast_len(len(a) + len(b) - 1, real=True)  # importing `scipy.signal` would take longer
    first, second = (scipy.fft.rfft(x.astype(float), size, axis=0) for x in (a, b[::-1]))
    return scipy.fft.irfft(first * second, size, axis=0)[len(b) - 1 :][: len(a)]


def _log_normal(value: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return -0.5 * (value**2 / variance + np.log(variance))
