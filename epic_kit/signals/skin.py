"""Tracks of the skin: its conductance and its temperature, without lost contact and noise."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from epic_kit.core.series import Signal
from epic_kit.signals.sensor import TRACK_HZ, Sensor, bridged, low_pass, runs

POSSIBLE_US = (0.01, 500.0)
POSSIBLE_C = (5.0, 50.0)
FLAT_TEMPERATURE_S = 120.0  # a thermometer can rest on one of its steps for long
NOISE_US, NOISE_SHARE, NOISE_C = 0.5, 0.2, 0.3  # standard deviations from sample to sample that no skin makes
LOOSE_US = 1.0  # an electrode that has left the skin reads less
DISTURBED_S = 60.0  # a plausible level that lasts for longer after a jump is the new level


def conductance(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    gsr = Sensor.checked(signals["gsr"], time_ms, possible=POSSIBLE_US)
    gaps = gsr.gaps | _noisy(gsr, np.minimum(NOISE_US, NOISE_SHARE * gsr.level))
    gaps |= _out_of_contact(gsr.level, gaps)
    smooth, tonic, rise = np.full((3, gsr.steps), np.nan)
    for part, level in _continuous(gsr.level, gaps, 0.2 * gsr.level):
        smooth[part] = low_pass(level, 0.5)
        tonic[part] = low_pass(smooth[part], 0.05)
        rise[part] = np.maximum(_slope(smooth[part]), 0)  # only sweating raises conductance
    tonic[gaps] = rise[gaps] = np.nan
    return {"gsr_tonic_us": tonic, "gsr_phasic_us": smooth - tonic, "gsr_rise_us_per_s": rise}


def temperature(signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
    skt = Sensor.checked(signals["skt"], time_ms, FLAT_TEMPERATURE_S, POSSIBLE_C)
    gaps = skt.gaps | _noisy(skt, NOISE_C)
    jumps = np.abs(np.diff(skt.level)) > 1.0  # no skin changes by a degree in a step
    gaps[1:] |= jumps
    gaps[:-1] |= jumps
    change = np.full(skt.steps, np.nan)
    for part, level in _continuous(skt.level, gaps, np.ones(skt.steps)):
        change[part] = 60 * _slope(low_pass(level, 0.05))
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
    noisy = _local_share(rough, reach) > 0.5
    if sensor.rate_hz >= 2 * TRACK_HZ:  # hum is rough too, but a step's mean cancels it
        bends = np.abs(np.diff(np.pad(sensor.level, 1, "edge"), 2))
        noisy &= _local_share(bends > 0.6 * limit * np.sqrt(TRACK_HZ / sensor.rate_hz), reach) > 0.5
    # A sentinel is rough at its edges only. Noise is so at random, which leaves calm steps among the noisy ones.
    return _local_share(noisy, reach) > 0


def _local_share(mask: np.ndarray, reach: int) -> np.ndarray:
    so_far = np.append(0, np.cumsum(mask))
    steps = np.arange(len(mask))
    firsts, stops = np.maximum(steps - reach, 0), np.minimum(steps + reach + 1, len(mask))
    return (so_far[stops] - so_far[firsts]) / (stops - firsts)


def _out_of_contact(level: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The steps at which an electrode is off the skin, or on its way.

    Sweat dries slowly, so a steep fall is never the skin's own. Of the levels on either side of such a jump, the one
    to drop is a spike, or else the one that is low enough for a loose electrode, or else a brief one.
    """
    lost = np.zeros(len(level), bool)
    if level.max() <= 1.3 * level.min():  # the usual case, and quick to tell
        return lost
    steps = np.flatnonzero(~gaps)
    level = level[steps]
    jumps = _jumps(level)
    if not jumps:
        return lost
    bounds = [0, *(step for first, stop, _ in jumps for step in (first, stop)), len(level)]
    parts = [slice(first, stop) for first, stop in zip(bounds[::2], bounds[1::2], strict=True)]
    for (first, stop, falls), sides in zip(jumps, pairwise(parts), strict=True):
        false_side = _false_side(level, *sides, falls)
        if false_side:
            lost[steps[false_side]] = True
        if falls or false_side:
            lost[steps[max(first - 1, 0) : stop + 1]] = True
    return lost


def _jumps(level: np.ndarray) -> list[tuple[int, int, bool]]:
    """The inner steps of each large and steep change, and whether it holds a fall."""
    change = np.diff(np.log(level))
    steep = np.abs(change) > 0.05
    steep[1:-1] |= steep[:-2] & steep[2:]  # the turning point of a spike or a dip
    jumps = []
    for first, stop in runs(steep):
        values = level[first : stop + 1]
        low, high = values.min(), values.max()
        if high > 2.5 * low or (high > 1.3 * low and high - low > 0.3):
            fall = (np.maximum.accumulate(values) / values).max()
            falls = fall > 10 or (fall > 1.3 and change[first:stop].min() < -0.12)
            jumps.append((first + 1, stop, falls))
    return jumps


def _false_side(level: np.ndarray, before: slice, after: slice, falls: bool) -> slice | None:
    """Which of the parts around a jump is not the skin's level, if any."""
    reach = round(DISTURBED_S * TRACK_HZ)
    sides = [(np.median(level[before][-reach:]), before), (np.median(level[after][:reach]), after)]
    (low_us, low), (high_us, high) = sorted(sides, key=lambda side: side[0])
    low_s, high_s = ((side.stop - side.start) / TRACK_HZ for side in (low, high))
    if low_us < LOOSE_US and high_us > 4 * low_us and high_s > min(3.0, low_s):
        # The part ends at the next jump. Without one, it ends where the skin's own slow rise has left that level.
        risen = np.append(level[low] > max(np.sqrt(low_us * high_us), 3 * low_us), True)
        if low is after:
            return slice(low.start, low.start + risen.argmax())
        return slice(low.start + np.append(0, np.flatnonzero(risen[:-1]) + 1)[-1], low.stop)
    if falls and high_us > 1.3 * low_us and min(low_s, high_s) < DISTURBED_S:
        ends = [side.start == 0 or side.stop == len(level) for side in (low, high)]
        return high if high_s < low_s and (high_s < 3.0 or not ends[1]) else low if low_s < DISTURBED_S else None
    return None
