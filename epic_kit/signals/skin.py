"""Tracks of the skin: its conductance and its temperature, without lost contact and noise."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.signals.sensor import RESTING_S, TRACK_HZ, Sensor, bridged, local_share, low_pass, runs

POSSIBLE_US = (0.01, 500.0)
POSSIBLE_C = (5.0, 50.0)
FASTEST_C_PER_MIN = 5.0
NOISE_C = 0.3  # a standard deviation from sample to sample that no skin makes
LOOSE_US = 1.0  # an electrode that has left the skin reads less, and so may one on a wrist
OPEN_US = 0.03  # a wrist hardly reads less
JUMP = 1.3  # levels in this ratio differ
SETTLING_STEPS = 20  # at most, on either side of a jump
SPIKE_S = 10.0  # contact that lasts for longer is no spike
DISTURBED_S = 60.0  # a plausible level that lasts for longer after a jump is the new level


def conductance(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    gsr = Sensor.checked(signals["gsr"], time_ms, possible=POSSIBLE_US, resting_below=LOOSE_US)
    # Many samples average noise away, and between very few the responses themselves look rough.
    noise_us = np.interp(gsr.rate_hz, [2, 4, 20, 125], [0.5, 0.2, 0.2, 0.5])
    gaps = gsr.gaps | _noisy(gsr, np.clip(noise_us, 0.02 * gsr.level, 0.3 * gsr.level))
    gaps = _with_lost_contact(gsr.level, gaps)
    smooth, tonic, rise = np.full((3, gsr.steps), np.nan)
    for part, level in _continuous(gsr.level, gaps, 0.2 * gsr.level):
        smooth[part] = low_pass(level, 0.5)
        tonic[part] = low_pass(smooth[part], 0.05)
        rise[part] = np.maximum(_slope(smooth[part]), 0)  # only sweating raises conductance
    tonic[gaps] = rise[gaps] = np.nan
    return {"gsr_tonic_us": tonic, "gsr_phasic_us": smooth - tonic, "gsr_rise_us_per_s": rise}


def temperature(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    skt = Sensor.checked(signals["skt"], time_ms, RESTING_S, POSSIBLE_C)
    gaps = skt.gaps | _noisy(skt, NOISE_C)
    jumps = np.abs(np.diff(skt.level)) > 1.0  # no skin changes by a degree in a step
    gaps[1:] |= jumps
    gaps[:-1] |= jumps
    change = np.full(skt.steps, np.nan)
    for part, level in _continuous(skt.level, gaps, np.ones(skt.steps)):
        change[part] = 60 * _slope(low_pass(level, 0.05))
    # A thermometer that falls off or is put on changes faster than skin, and the filter spreads that.
    gaps |= local_share(np.abs(change) > FASTEST_C_PER_MIN, round(20 * TRACK_HZ)) > 0
    return {"temperature_change_c_per_min": np.where(gaps, np.nan, change)}


def _slope(track: np.ndarray) -> np.ndarray:
    """Change per second."""
    return np.gradient(track) * TRACK_HZ if len(track) > 1 else np.full(1, np.nan)


def _continuous(level: np.ndarray, gaps: np.ndarray, jump: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """The parts to filter apart, and their levels. A gap is bridged unless the level changes by `jump` across it."""
    if not gaps.any():
        return [(slice(None), level)]
    if gaps.all():
        return []
    firsts, stops = runs(~gaps).T
    before, after = stops[:-1] - 1, firsts[1:]
    apart = np.abs(level[after] - level[before]) > np.minimum(jump[before], jump[after])
    parts = map(slice, firsts[np.append(True, apart)], stops[np.append(apart, True)])
    return [(part, bridged(level[part], gaps[part])) for part in parts]


def _noisy(sensor: Sensor, deviation: np.ndarray | float) -> np.ndarray:
    """The steps around which the samples stray from their neighbours as far as white noise of this size does."""
    values = sensor.signal.values
    before, now, after = (values.take(sensor.starts + shift, mode="clip").astype(float) for shift in (-1, 0, 1))
    limit = 1.65 * deviation  # the median of the second difference in such noise
    with np.errstate(invalid="ignore"):
        rough = np.abs(before - 2 * now + after) > limit
    if not rough.any():
        return rough
    reach = round(max(2 * TRACK_HZ, 10 * TRACK_HZ / sensor.rate_hz))
    noisy = local_share(rough, reach) > 0.5
    if sensor.rate_hz >= 2 * TRACK_HZ:  # hum is rough too, but a step's mean cancels it
        bends = np.abs(np.diff(np.pad(sensor.level, 1, "edge"), 2))
        noisy &= local_share(bends > 0.6 * limit * np.sqrt(TRACK_HZ / sensor.rate_hz), reach) > 0.5
    # A sentinel is rough at its edges only. Noise is so at random, which leaves calm steps among the noisy ones.
    return local_share(noisy, reach) > 0


class _Jump(NamedTuple):
    first: int  # its inner steps
    stop: int
    impossible: bool  # for skin; any other may be a response


class _Part(NamedTuple):
    """What lies between two jumps, as seen from one of them."""

    steps: slice
    level_us: float
    enclosed: bool  # between a fall and a rise, in either order

    @property
    def seconds(self) -> float:
        return (self.steps.stop - self.steps.start) / TRACK_HZ


def _with_lost_contact(level: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The gaps, and the steps at which an electrode is off the skin, or on its way.

    Sweat takes a second to rise and dries slowly, so a steep fall or an instant rise is never the skin's own. Of the
    levels on either side of such a jump, the one to drop is low enough for a loose electrode, or else brief.
    """
    if level.max() <= JUMP * level.min() and not gaps.any():  # the usual case, and quick to tell
        return gaps
    lost, steps = gaps.copy(), np.flatnonzero(~gaps)
    level = level[steps]
    change = np.diff(np.log(level))
    steep = np.abs(change) > 0.05
    if not steep.any():
        return gaps
    steep[1:-1] |= steep[:-2] & steep[2:]  # the turning point of a spike or a dip
    # Anything can happen within a long gap, so a change counts by the step.
    for jump, before, after in _with_sides(level, _jumps(level, runs(steep), change / np.diff(steps))):
        lost[steps[_false_steps(level, before, after, jump.impossible)]] = True
        lost[steps[jump.first - 1 : jump.stop + 1]] |= jump.impossible
    # The way into and out of a gap is lost too, until the level has settled.
    moving, beside_lost = np.abs(change) > 0.01, (local_share(lost, 2) > 0)[steps]
    for first, stop in runs(steep):
        if beside_lost[first : stop + 1].any():
            first -= np.append(moving[:first][::-1][:SETTLING_STEPS], False).argmin()
            stop += np.append(moving[stop : stop + SETTLING_STEPS], False).argmin()
            lost[steps[first : stop + 1]] = True
    return lost


def _with_sides(level: np.ndarray, jumps: list[_Jump]) -> Iterator[tuple[_Jump, _Part, _Part]]:
    """Each jump, and the parts before and after it."""
    bounds = [0, *(step for jump in jumps for step in (jump.first, jump.stop)), len(level)]
    parts = [slice(first, stop) for first, stop in zip(bounds[::2], bounds[1::2], strict=True)]
    rises = [level[jump.stop] > level[jump.first - 1] for jump in jumps]
    enclosed = [False, *(into != out for into, out in pairwise(rises)), False]
    reach = round(SPIKE_S * TRACK_HZ)
    for index, jump in enumerate(jumps):
        before = _Part(parts[index], np.median(level[parts[index]][-reach:]), enclosed[index])
        after = _Part(parts[index + 1], np.median(level[parts[index + 1]][:reach]), enclosed[index + 1])
        yield jump, before, after


def _jumps(level: np.ndarray, steep: np.ndarray, change: np.ndarray) -> list[_Jump]:
    """Those of the `steep` runs that change the level by much. `change` is that of its logarithm."""
    jumps, least_us = [], max(0.015, 10 * float(np.median(np.abs(np.diff(level)))))  # which noise does not reach
    for first, stop in steep:
        values = level[first : stop + 1]
        low, high = values.min(), values.max()
        if high > JUMP * low and high - low > least_us:
            falls = (np.maximum.accumulate(values) / values).max() > JUMP and change[first:stop].min() < -0.12
            nearby = level[max(first - 2, 0) : stop + 6]
            instant = len(nearby) > 2 and (nearby[2:] - nearby[:-2]).max() > 0.85 * np.ptp(nearby)
            rises = (instant or high > np.clip(low + 5, 4 * low, 15 * low)) and change[first:stop].max() > 0.12
            jumps.append(_Jump(first + 1, stop, falls or rises))
    return jumps


def _false_steps(level: np.ndarray, before: _Part, after: _Part, impossible: bool) -> slice:
    """The steps on one side of a jump that are not the skin's level, if any."""
    low, high = sorted((before, after), key=lambda part: part.level_us)
    ratio = high.level_us / low.level_us
    loose = (low.level_us < LOOSE_US < high.level_us and ratio > 8) or (low.level_us < OPEN_US and ratio > 4)
    if loose and (impossible or low is after or ratio > 15) and high.seconds > min(SPIKE_S, low.seconds):
        # The part ends at the next jump. Without one, it ends where the skin's own slow rise has left that level.
        risen = np.append(level[low.steps] > max(np.sqrt(low.level_us * high.level_us), 3 * low.level_us), True)
        if low is after:
            return slice(low.steps.start, low.steps.start + risen.argmax())
        return slice(low.steps.start + np.append(0, np.flatnonzero(risen[:-1]) + 1)[-1], low.steps.stop)
    brief = [part for part in (low, high) if part.seconds < DISTURBED_S]
    if impossible and brief and ratio > JUMP:
        return min(brief, key=lambda part: (not part.enclosed, part.seconds)).steps
    return slice(0)
