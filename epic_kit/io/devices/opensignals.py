"""OpenSignals' text files, from BITalino and biosignalsplux devices: a header in JSON, then the converter's counts."""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.io.clock import regular_signals
from epic_kit.io.devices import Pick, Signals, library
from epic_kit.io.header import Header
from epic_kit.io.names import Label
from epic_kit.io.sheets import Advance, CsvSheet

_KINDS = {"ECG": "ecg", "EDA": "gsr", "BVP|PPG": "bvp", "RESP|PZT|RIP": "rsp", "TE?MP|NTC": "skt", "EMG": "emg"}
_UNITS = {"ecg": "mV", "emg": "mV", "gsr": "µS", "skt": "°C"}


@dataclass(frozen=True)
class _Channel:
    column: int
    counter: int  # the column that numbers its device's samples
    name: str
    sensor: str  # as OpenSignals calls it
    bits: int
    device: dict[str, Any]

    @property
    def kind(self) -> str:
        return next((kind for names, kind in _KINDS.items() if re.match(names, self.sensor)), "")


def is_opensignals(path: Path) -> bool:
    with path.open("rb") as file:
        return b"# OpenSignals" in file.read(16)


def read(path: Path, pick: Pick, advance: Advance) -> Signals:
    with library(path, "an OpenSignals file"):
        opened = partial(CsvSheet, lambda: path.open("rb"), path.stat().st_size, str(path))
        _, described, _, first_row = islice(opened(header=Header(1, 3, "\t", ())).lines(), 4)
        names, channels = _channels(json.loads(described.lstrip("# ")))
        places = pick([Label(each.name, each.kind or each.name, _UNITS.get(each.kind, "")) for each in channels])
        sheet = opened(header=Header(2, 3, "\t", (*names, *[""] * first_row.endswith("\t\n"))))
        chosen = {name: channels[place] for name, place in places.items()}
        types: dict[int, type] = {each.column: np.float32 for each in chosen.values()}
        cells = sheet.read(types | {each.counter: np.float64 for each in chosen.values()}, advance=advance).numbers
        signals = {}
        for name, each in chosen.items():
            values, unit = _physical(cells[each.column], each)
            time_ms = _sample_numbers(cells[each.counter]) * (1000 / each.device["sampling rate"])
            stretches = regular_signals(time_ms, {name: values}, sheet.fault)[name]
            signals[name] = [replace(signal, unit=unit) for signal in stretches]
        return signals


def _channels(devices: dict[str, dict[str, Any]]) -> tuple[list[str], list[_Channel]]:
    """All columns' names, and the analogue channels, which are the last columns of each device."""
    names: list[str] = []
    channels = []
    for device in sorted(devices.values(), key=lambda device: device.get("position", 0)):
        counter, count = len(names), len(device["sensor"])
        names += device["column"]
        analogue = zip(device["sensor"], device["label"], device["resolution"][-count:], strict=True)
        for column, (sensor, label, bits) in enumerate(analogue, len(names) - count):
            channels.append(_Channel(column, counter, label, sensor.upper(), bits, device))
    return names, channels


def _sample_numbers(counter: np.ndarray) -> np.ndarray:
    """The counter wraps around, after 16 samples on a BITalino, and skips those that were lost."""
    steps = np.nan_to_num(np.diff(counter, prepend=counter[0])) % 2 ** int(np.nanmax(counter)).bit_length()
    return np.cumsum(steps.clip(min=1)) - 1


def _physical(counts: np.ndarray, channel: _Channel) -> tuple[np.ndarray, str]:
    """The values and their unit, by the transfer functions on the sensors' data sheets."""
    kind, device = channel.kind, channel.device.get("device", "")
    if kind not in _UNITS or channel.device.get("convertedValues") or np.any(counts % 1 > 0):
        return counts, _UNITS.get(kind, "")
    bitalino = device.startswith("bitalino")
    supply_v = 3.3 if bitalino else 3.0
    volts = counts * np.float32(supply_v / 2**channel.bits)
    if kind in ("ecg", "emg"):
        gain = {"ecg": 1100, "emg": 1009}[kind] if bitalino else 1000
        return (volts - supply_v / 2) * (1000 / gain), "mV"
    if kind == "gsr":
        if device == "bitalino" and "REV" not in channel.sensor:  # the first sensor of that name has another circuit
            return counts, "counts"
        return volts / (0.132 if bitalino else 0.12), "µS"
    if channel.sensor.startswith("TMP"):
        return (volts - 0.5) * 100, "°C"
    with np.errstate(divide="ignore", invalid="ignore"):  # a thermistor, by the Steinhart-Hart equation
        log_ohms = np.log(1e4 * volts / (supply_v - volts))
        return 1 / (1.12764514e-3 + 2.34282709e-4 * log_ohms + 8.77303013e-8 * log_ohms**3) - 273.15, "°C"
