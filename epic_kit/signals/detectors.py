"""Finding heartbeats in a wave. Each peak is judged by its own surroundings, so that noise costs only its stretch."""

from typing import NamedTuple

import numpy as np
import scipy

from epic_kit.signals.events import around, between_samples, local_quantile
from epic_kit.signals.sensor import band

LONGEST_S = 2.0  # between beats: 30 a minute
NEIGHBOURS = 9
FEWEST_BEATS = 4
MAINS_HZ = 55.0  # one broad notch serves both 50 and 60 Hz
SAME_BEAT_S = 0.2  # peaks that are closer belong to one beat
LATEST_HALFWAY_S = 0.52  # after this delay, a weaker pulse is in doubt even if it is only roughly halfway between two
SWAY_BEATS = 25

# The beats' places in samples, which of them are good, and the wave's height at each.
Found = tuple[np.ndarray, np.ndarray, np.ndarray]
NOTHING: Found = (np.empty(0), np.empty(0), np.empty(0))


class Echo(NamedTuple):
    """What marks the wave that follows each beat."""

    weaker: float  # the logarithm of a beat's strength over the wave's, at least
    latest_s: float  # after its beat
    early_s: float  # up to this delay, it may be as strong as its beat


T_WAVE, REFLECTION = Echo(0.2, 0.5, SAME_BEAT_S), Echo(0.1, 0.7, 0.5)


def r_peaks(wave: np.ndarray, rate_hz: float) -> Found:
    qrs = band(wave, rate_hz, 5, 30)
    if rate_hz > 2.2 * MAINS_HZ:
        qrs = np.convolve(qrs, [1, -2 * np.cos(2 * np.pi * MAINS_HZ / rate_hz), 1], "same")
    qrs = _upright(qrs, round(LONGEST_S * rate_hz))
    # A QRS complex is both tall and sharp. A T wave can be as tall, and noise as sharp.
    candidates, _ = scipy.signal.find_peaks(qrs, height=0)
    if len(candidates) < FEWEST_BEATS:
        return NOTHING
    reach = round(0.015 * rate_hz)
    before, top, after = (qrs.take(candidates + shift, mode="clip") for shift in (-reach, 0, reach))
    strength = np.zeros(len(qrs))
    strength[candidates] = np.sqrt(top * np.maximum(2 * top - before - after, 0))
    starts = np.arange(0, len(qrs), round(LONGEST_S * rate_hz))
    usual = local_quantile(np.maximum.reduceat(strength, starts), 5)
    least = 0.45 * np.repeat(usual, np.diff(starts, append=len(qrs)))
    peaks, _ = scipy.signal.find_peaks(strength, height=least, distance=0.11 * rate_hz)
    if len(peaks) < FEWEST_BEATS:
        return NOTHING
    peaks = peaks[~_second_waves(peaks / rate_hz, np.log(strength[peaks] + 1e-30), np.zeros(len(peaks), bool), T_WAVE)]
    shapes = around(qrs, peaks, round(0.25 * rate_hz))
    likeness = _likeness(shapes)
    # Noise and hum also have peaks, but not ones that tower over their surroundings. Quick beats crowd their own
    # surroundings, and pass if they are all alike.
    towering = qrs[peaks] > 5 * np.sort(np.abs(shapes))[:, shapes.shape[1] // 2]
    alike = (np.minimum(likeness, local_quantile(likeness, NEIGHBOURS)) > 0.9) & (qrs[peaks] > 2.2 * shapes.std(1))
    good = (towering & (likeness > 0.75)) | alike
    good &= qrs[peaks] < 1.8 * local_quantile(qrs[peaks], NEIGHBOURS, 0.75)  # a jolt
    return between_samples(qrs, peaks), good & ~_halved(qrs, strength, peaks, rate_hz), qrs[peaks]


def _upright(qrs: np.ndarray, block: int) -> np.ndarray:
    """The wave with its larger deflection pointing up, whichever way the leads lie. Noise has hardly a vote."""
    starts = np.arange(0, len(qrs), block)
    up, down = np.maximum.reduceat(qrs, starts), -np.minimum.reduceat(qrs, starts)
    extremes = np.maximum(up, down) + 1e-30
    spikiness = 1 - np.add.reduceat(np.abs(qrs), starts) / np.diff(starts, append=len(qrs)) / extremes
    return qrs if np.minimum(spikiness, 0.9) ** 20 @ ((up - down) / extremes) >= 0 else -qrs


def _halved(qrs: np.ndarray, strength: np.ndarray, peaks: np.ndarray, rate_hz: float) -> np.ndarray:
    """Where the intervals hold, halfway along, a weaker peak of a beat's own shape: a beat that was passed over."""
    if len(peaks) < 2:
        return np.zeros(len(peaks), bool)
    middles, reach = (peaks[1:] + peaks[:-1]) // 2, round(0.06 * rate_hz)
    rivals = (middles + around(strength, middles, reach).argmax(1) - reach).clip(0, len(qrs) - 1)
    likeness = np.einsum("ij,ij->i", _unit(around(qrs, rivals, reach)), _unit(around(qrs, peaks[1:], reach)))
    passed_over = (strength[rivals] > 0.12 * strength[peaks[1:]]) & (likeness > 0.93)
    return local_quantile(np.append(passed_over, False), NEIGHBOURS)


def upstrokes(wave: np.ndarray, rate_hz: float) -> Found:
    pulse = band(scipy.ndimage.median_filter(wave, 2 * round(0.02 * rate_hz) + 1), rate_hz, 0.5, 6)
    rise = np.gradient(pulse)
    steepest = scipy.ndimage.maximum_filter1d(rise, round(LONGEST_S * rate_hz))
    peaks, _ = scipy.signal.find_peaks(rise, height=0.25 * steepest, distance=0.1 * rate_hz)
    faint = rise[peaks] < 0.5 * steepest[peaks]
    if np.count_nonzero(~faint) < FEWEST_BEATS:
        return NOTHING
    # An upstroke's strength is the mean of its slope and its height over the lowest point nearby, as logarithms.
    reach = round(0.12 * rate_hz)
    heights = around(pulse, peaks, reach)[:, reach:].max(1) - around(pulse, peaks, round(0.5 * rate_hz)).min(1)
    strengths = np.log(np.maximum(rise[peaks] * heights, 1e-60)) / 2
    beats = ~_second_waves(peaks / rate_hz, strengths, faint, REFLECTION)
    peaks, strengths = peaks[beats], strengths[beats]
    if len(peaks) < FEWEST_BEATS:
        return NOTHING
    likeness = _likeness(around(rise, peaks, round(0.5 * rate_hz)))
    good = (likeness > 0.7) & (local_quantile(likeness, NEIGHBOURS) > 0.85)
    good &= ~_doubled(peaks / rate_hz, strengths) & ~_weak_halfway(rise, peaks, rate_hz)
    return between_samples(rise, peaks), good, np.maximum.reduceat(pulse, peaks) - np.minimum.reduceat(pulse, peaks)


def _weak_halfway(rise: np.ndarray, peaks: np.ndarray, rate_hz: float) -> np.ndarray:
    """Where the intervals hold an upstroke halfway along that could be a weak beat.

    A second wave keeps its delay while the heart's rhythm sways, and a weak beat does not.
    """
    reach, middles = round(0.05 * rate_hz), (peaks[1:] + peaks[:-1]) // 2
    shifts = around(rise, middles, reach).argmax(1) - reach
    rivals = (middles + shifts).clip(0, len(rise) - 1)
    halfway = (np.abs(shifts) < reach) & (rise[rivals] > 0.2 * rise[peaks[1:]])
    beats, rivals = between_samples(rise, peaks), between_samples(rise, rivals)
    before, after = rivals - beats[:-1], beats[1:] - rivals
    late = (before + after) / 2 > LATEST_HALFWAY_S * rate_hz
    exactly = np.abs(local_quantile((before - after) / (before + after), SWAY_BEATS)) < 0.01
    keeps_delay = _sway(before) < 0.5 * _sway(after)
    return local_quantile(np.append(halfway & (late | exactly) & ~keeps_delay, False), NEIGHBOURS)


def _sway(intervals: np.ndarray) -> np.ndarray:
    return local_quantile(intervals, SWAY_BEATS, 0.8) - local_quantile(intervals, SWAY_BEATS, 0.2)


def _doubled(time_s: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Where beats are weaker by turns, too little to tell whether every other one is a second wave."""
    alternation, intervals_s = np.abs(_alternation(strengths)), np.gradient(time_s)
    doubt = alternation > np.where(intervals_s < REFLECTION.latest_s, 0, 0.15)
    # The quicker the beats, the likelier that they are doubled, and so the doubt spreads to the quick ones nearby.
    return doubt | (scipy.ndimage.maximum_filter1d(doubt, 51) & (intervals_s < REFLECTION.early_s))


def _second_waves(time_s: np.ndarray, strengths: np.ndarray, faint: np.ndarray, rule: Echo) -> np.ndarray:
    """Which peaks only follow a beat: the pulse's reflected wave, or a tall T wave. `strengths` are logarithms.

    Such a wave is faint, or weaker than the peaks on both sides, or early. A true beat can be so too, but then leaving
    it out makes one interval twice as long as those nearby, while leaving out second waves makes them all alike.
    """
    before_s, after_s = np.diff(time_s, prepend=np.nan), np.diff(time_s, append=np.nan)
    clear = strengths[~faint]
    beside = np.concatenate([clear[1:2], clear, clear[-2:-1]])
    weak = np.zeros(len(time_s), bool)
    weak[~faint] = np.maximum(np.minimum(beside[:-2], beside[2:]) - clear, _alternation(clear)) > rule.weaker
    gain = np.diff(strengths, prepend=np.inf)
    follows = (gain < 0) & ~(before_s > rule.latest_s)
    early = (gain < rule.weaker) & (before_s < np.minimum(0.8 * after_s, rule.early_s))
    suspects = faint | early | (weak & (follows | (after_s < SAME_BEAT_S)))
    cycles_s = np.diff(time_s[~suspects])
    if not len(cycles_s):
        return np.zeros(len(time_s), bool)
    like_the_rest = cycles_s < 1.4 * local_quantile(cycles_s, 15, 0.2)
    return suspects & like_the_rest.take(np.cumsum(~suspects) - 1, mode="clip")


def _alternation(strengths: np.ndarray) -> np.ndarray:
    """How far each peak is below its two neighbours, where peaks are weak and strong by turns for long; else 0."""
    turns = np.resize([1, -1], len(strengths))
    deficits = -np.diff(strengths, 4) / 8 * turns[2:-2]  # the fourth difference leaves out the sway of breathing
    if len(deficits) < NEIGHBOURS:
        return np.zeros(len(strengths))
    least, usual, most = (local_quantile(deficits, 25, share) for share in (0.1, 0.5, 0.9))
    sustained = np.where(np.abs(usual) > 0.02 + 0.7 * (most - least), usual, 0)
    return sustained.take(np.arange(len(strengths)) - 2, mode="clip") * turns


def _unit(shapes: np.ndarray) -> np.ndarray:
    shapes = shapes - shapes.mean(1, keepdims=True)
    return shapes / (np.sqrt(np.einsum("ij,ij->i", shapes, shapes))[:, None] + 1e-30)


def _likeness(shapes: np.ndarray) -> np.ndarray:
    """Each beat's correlation with the mean of the beats around it."""
    shapes, size = _unit(shapes), 2 * NEIGHBOURS + 1
    others = size * scipy.ndimage.uniform_filter1d(shapes, size, axis=0, mode="constant") - shapes
    return np.einsum("ij,ij->i", shapes, others) / (np.sqrt(np.einsum("ij,ij->i", others, others)) + 1e-9)
