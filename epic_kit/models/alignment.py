"""Finding where in a known video some new subjects' clips lie, from their pooled physiology.

A film startles everyone at the same moments. Where the new cohort's traits match the known cohort's at some offset,
the known ratings at that offset are the prediction. Where nothing matches, the anchor stands.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # which loads its parts when first used; a report needs none

from epic_kit.core.clips import Clip, by_video
from epic_kit.core.series import Series
from epic_kit.models.anchors import video_level
from epic_kit.models.cohort import pooled, pooled_ratings

TREND_S = 15.0  # slower changes than this do not tell the time
INDEPENDENT_S = 1.3  # tracks this far apart count as separate evidence
MATCH = 0.3  # the expected concordance at the right offset, and its uncertainty
BEYOND = 0.5  # the prior probability that a clip starts after the known part of every video
OWN_OFFSET = 0.05  # the prior probability that a video was cut at another place than the rest


def aligned_ratings(known: Sequence[Clip], wanted: Sequence[Clip]) -> list[np.ndarray]:
    rated = by_video(known)
    evidence = {
        video: _log_odds(_swings(rated[video]), _swings(clips), clips[0].inputs.rate_hz)
        for video, clips in by_video(wanted).items()
        if video in rated
    }
    # One entry for each offset into the longest video, and a last one for "beyond".
    offsets = max(map(len, evidence.values()), default=1)
    evidence = {video: np.pad(odds, (0, offsets + 1 - len(odds))) for video, odds in evidence.items()}
    prior = np.append(np.full(offsets, (1 - BEYOND) / offsets), BEYOND)
    total = sum(evidence.values())
    levels = dict(zip((clip.video for clip in wanted), video_level(known, wanted), strict=True))
    # By video: the expected rating about the anchor, by time in the clip. Beyond its last row it is 0.
    shifts = dict.fromkeys(levels, Series(0.0, 1.0, (), np.zeros((1, 2))))
    for video, own in evidence.items():
        expected = (1 - OWN_OFFSET) * scipy.special.softmax(total - own + np.log(prior)) + OWN_OFFSET * prior
        belief = scipy.special.softmax(own + np.log(expected))[:-1]
        trace = pooled_ratings(rated[video])
        shift = _overlapping(trace.values - levels[video], belief[:, None])
        shifts[video] = replace(trace, values=np.vstack([shift, np.zeros(2)]))
    return [levels[clip.video] + shifts[clip.video].at(clip.time_ms - clip.start_ms) for clip in wanted]


def _overlapping(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For each offset of `b` into `a` and each column: the sum of their products where they overlap."""
    size = scipy.fft.next_fast_len(len(a) + len(b) - 1, real=True)  # importing `scipy.signal` would take longer
    first, second = (scipy.fft.rfft(x.astype(float), size, axis=0) for x in (a, b[::-1]))
    return scipy.fft.irfft(first * second, size, axis=0)[len(b) - 1 :][: len(a)]


def _swings(clips: Sequence[Clip]) -> np.ndarray:
    mean = pooled(clips, lambda clip, time_ms: np.where(np.isnan(values := clip.inputs.at(time_ms)), 0, values))
    return mean.values - scipy.ndimage.uniform_filter1d(mean.values, round(TREND_S * mean.rate_hz), axis=0)


def _log_odds(known: np.ndarray, new: np.ndarray, rate_hz: float) -> np.ndarray:
    """For each offset of `new` into `known`: the evidence that they show the same events, against unrelated ones.

    Their concordance over the overlap is about normal after Fisher's transform, around 0 if they are unrelated.
    """
    steps = np.minimum(len(new), len(known) - np.arange(len(known)))
    pairs = (known, new), (known**2, np.ones_like(new)), (np.ones_like(known), new**2)
    product, known_power, new_power = (_overlapping(*pair).sum(1) for pair in pairs)
    agreement = np.arctanh((2 * product / (known_power + new_power + 1e-6)).clip(-0.99, 0.99))
    by_chance = INDEPENDENT_S * rate_hz / steps
    return _log_normal(agreement - MATCH, by_chance + MATCH**2) - _log_normal(agreement, by_chance)


def _log_normal(value: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return -0.5 * (value**2 / variance + np.log(variance))
