"""Units: converting those that are stated, and asking where the assumed one cannot be right."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Recording, Signal
from epic_kit.signals.sensor import SENTINELS, absent

# Pulse and breathing have no unit that devices share, and stay in their own.
STANDARD_UNITS = {"ecg": "mV", "gsr": "µS", "skt": "°C", "emg_zygo": "µV", "emg_coru": "µV", "emg_trap": "µV"}
PLAUSIBLE_US = (2e-4, 100.0)  # below lie siemens; above lie kΩ, nS and counts. CASE has 3 to 66 µS.
WARMEST_C = 45.0
ANOTHER_UNIT = 150.0  # times the usual level. People differ up to 20-fold, and prefixes 1000-fold.
PROBES = 1000  # samples that tell a sensor's level
DIRECTION = "gsr direction"  # among a recording's typical levels

_PREFIXES = {"": 1.0, "n": 1e-9, "nano": 1e-9, "u": 1e-6, "micro": 1e-6, "m": 1e-3, "milli": 1e-3}
_PREFIXES |= {"k": 1e3, "kilo": 1e3, "meg": 1e6, "mega": 1e6}
_CHOICES = {"gsr": "us, ns, ms, s, ohm, kohm or megohm", "skt": "c, f or k"}
_DOWNWARDS = "falls quickly and recovers slowly, as a resistance does"


def in_standard_units(recording: Recording, source: str, alone: bool = True) -> Recording:
    """The recording with stated units converted. A sensor without one must be plausible in its standard unit.

    Among many recordings one will point down by chance, so if it is not `alone`, `require_one_unit` judges that.
    """
    signals = dict(recording.signals)
    for sensor in [name for name in signals if name in STANDARD_UNITS]:
        if sensor in _CHOICES and (unstated := [signal for signal in signals[sensor] if not signal.unit.strip()]):
            _require_plausible(sensor, unstated, source, alone)
        signals[sensor] = [_converted(sensor, signal, source) for signal in signals[sensor]]
    return Recording(signals)


def _converted(sensor: str, signal: Signal, source: str) -> Signal:
    standard = STANDARD_UNITS[sensor]
    if not signal.unit.strip() or signal.unit == standard:
        return signal
    convert = _conversion(signal.unit, standard)
    if convert is None:
        if sensor not in _CHOICES:  # beats and envelopes can be found in any unit
            return signal
        raise EpicError(
            f"{source}: {sensor} is in {signal.unit!r}, which cannot be converted to {standard}. Export it in "
            f"{standard}, or give its true unit with --unit {sensor}=UNIT, where UNIT is {_CHOICES[sensor]}."
        )
    if convert(np.float64(2)) == 2:  # another spelling of the standard unit
        return replace(signal, unit=standard)
    with np.errstate(divide="ignore", over="ignore"):
        values = convert(signal.values)
    values[np.isinf(values) | absent(signal.values)] = np.nan
    return replace(signal, values=values, unit=standard)


def _conversion(unit: str, standard: str) -> Callable[[Any], Any] | None:
    spelt = re.sub(r"[\s_.\-()\[\]]", "", unicodedata.normalize("NFKC", unit.replace("º", "°"))).lower()
    spelt = spelt.replace("μ", "u").replace("ω", "ohm")
    if standard == "°C":
        scales = {
            "c|celsius|centigrade": lambda celsius: celsius,
            "f|fahrenheit": lambda fahrenheit: (fahrenheit - 32) / 1.8,
            "k|kelvins?": lambda kelvin: kelvin - 273.15,
        }
        return next((scales[names] for names in scales if re.fullmatch(f"(°|deg|degrees?)?({names})", spelt)), None)
    bases = "s|siemens|mhos?|ohms?" if standard == "µS" else "v|volts?"
    if not (match := re.fullmatch(f"({'|'.join(_PREFIXES)})({bases})", spelt)):
        return None
    prefix, base = match.groups()
    if base.startswith("ohm"):
        ohms = 1e6 if prefix == "m" else _PREFIXES[prefix]  # no skin has milliohms
        return lambda resistance: (1e6 / ohms) / resistance
    factor = _PREFIXES[prefix] / (1e-3 if standard == "mV" else 1e-6)
    return lambda values: values * factor


def _require_plausible(sensor: str, stretches: list[Signal], source: str, alone: bool) -> None:
    longest = max(stretches, key=lambda signal: len(signal.values))
    values, following = _probed(longest)
    if not len(values):
        return
    level = _quantile(values, 0.5)
    if _quantile(np.abs(following - values), 0.5) > 0.1 * level:  # noise or negative: a dead sensor, which gives gaps
        return
    if sensor == "skt" and level > WARMEST_C:
        doubt, example = f"is about {level:.4g}, which no skin reaches in °C", "k" if 273 < level < 320 else "f"
    elif sensor == "gsr" and not PLAUSIBLE_US[0] < level < PLAUSIBLE_US[1]:
        doubt, example = f"is about {level:.6g}, which no skin has in µS", "kohm" if level > 1 else "s"
    elif sensor == "gsr" and alone and _direction(longest, level) < 0:
        doubt, example = _DOWNWARDS, "kohm"
    else:
        return
    raise EpicError(
        f"{source}: {sensor} {doubt}. Which unit is it in? Give it as in --unit {sensor}={example} "
        f"({_CHOICES[sensor]}). A converter's raw counts must be calibrated first."
    )


def _probed(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    """Samples from all over a signal, and the one after each. Gaps and held values are left out."""
    stride = len(signal.values) // PROBES + 1
    values, following = signal.values[:-1:stride].astype(float), signal.values[1::stride].astype(float)
    live = np.isfinite(values) & np.isfinite(following) & (values != np.roll(values, 1))
    for extreme in (values[live].min(initial=0), values[live].max(initial=0)):
        if extreme in SENTINELS:
            live &= (values != extreme) & (following != extreme)
    return values[live], following[live]


def _quantile(values: np.ndarray, share: float) -> float:
    """`np.quantile` without the interpolation, which takes most of its time on so few values."""
    return float(np.sort(values)[int(share * (len(values) - 1))])


def _direction(gsr: Signal, usual: float) -> int:
    """1 if the first half hour's responses clearly point up, as sweat makes them, and -1 if they clearly point down.

    It is 0 if they do neither, or if the unit is not in doubt: it is stated, or the `usual` value is too low for kΩ.
    """
    size = round(gsr.rate_hz / 2)
    blocks = min(len(gsr.values) // max(size, 1), 3600)
    if gsr.unit.strip() or usual <= 1000 / PLAUSIBLE_US[1] or not size or blocks < 20:
        return 0
    level = gsr.values[: blocks * size].reshape(blocks, size).mean(axis=1, dtype=float)
    if not level.max() < 2 * level.min():  # lost contact falls quickly too
        return 0
    change = np.diff(level)
    change -= _quantile(change, 0.5)
    # A response lasts for two blocks at least, which a jump does not.
    rises, falls = np.minimum(change[1:], change[:-1]).clip(0), np.minimum(-change[1:], -change[:-1]).clip(0)
    least = max(15 * _quantile(np.abs(np.diff(change)), 0.5), 0.005 * level.min())
    for direction, own, opposite in ((1, rises, falls), (-1, falls, rises)):
        from_the_start = own.argmax() < 10  # the recovery from a response just before the recording
        if own.max() > least and not from_the_start and np.sum(own**3) > 3 * np.sum(opposite**3):
            return direction
    return 0


def typical_levels(recording: Recording) -> dict[str, float]:
    """The size of each live sensor's values, for `require_one_unit`. A dead or merely noisy sensor has none."""
    levels = {}
    for sensor in [name for name in recording.signals if name in STANDARD_UNITS]:
        values, following = _probed(max(recording.signals[sensor], key=lambda signal: len(signal.values)))
        if len(values) < 20:
            continue
        middle = _quantile(values, 0.5)
        now, then = np.abs(values - middle), np.abs(following - middle)
        now, then = now - now.mean(), then - then.mean()
        if now @ then > 0.2 * np.sqrt((now @ now) * (then @ then)):  # in noise, one sample tells nothing of the next
            levels[sensor] = middle if sensor in _CHOICES else _quantile(np.abs(values), 0.95)
    levels = {sensor: level for sensor, level in levels.items() if level > 0}
    if "gsr" in levels:
        levels[DIRECTION] = _direction(max(recording.signals["gsr"], key=lambda each: len(each.values)), levels["gsr"])
    return levels


def _point_down(own: list[float], rest: list[float]) -> bool:
    """Whether more of a group's recordings point down than chance explains. Chance points up as often as down."""
    if own.count(-1) < 2:
        return False
    chance = max(0.005, own.count(1) / len(own), min(rest.count(1), rest.count(-1)) / max(len(rest), 1))
    return bool(scipy.special.bdtrc(own.count(-1) - 1, len(own), chance) < 1e-3)


def require_one_unit(recordings: Iterable[tuple[str, Mapping[str, float]]]) -> None:
    """Raise an EpicError that names a group whose data is in another unit than the rest.

    Each recording is given as the name of its group, such as "subject 3" or "the test set", and its `typical_levels`.
    """
    levels: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group, of_recording in recordings:
        for sensor, level in of_recording.items():
            levels[sensor][group].append(level)
    directions = levels.pop(DIRECTION, {})
    for group, own in directions.items():
        if _point_down(own, [each for other in directions if other != group for each in directions[other]]):
            raise EpicError(
                f"The gsr of {group} {_DOWNWARDS}. Is it in another unit? State each file's unit in its header, as in "
                "'gsr [kohm]' or 'gsr [µS]', or a whole study's under [units]."
            )
    for sensor, groups in levels.items():
        usual = _quantile(np.concatenate([*groups.values()]), 0.5)
        for group, own in groups.items():
            level = _quantile(np.array(own), 0.5)
            if not 1 / ANOTHER_UNIT < level / usual < ANOTHER_UNIT:
                raise EpicError(
                    f"The {sensor} of {group} is about {level:.3g}, where the rest have about {usual:.3g}. Is it in "
                    f"another unit? Convert it, or state each file's unit in its header, as in "
                    f"'{sensor} [{STANDARD_UNITS[sensor]}]'."
                )
