"""The seam between signals and tracks: a named function, the sensors that it needs and the tracks that it gives."""

import contextlib
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Signal
from epic_kit.signals import TRACKS_VERSION

SPECIAL = "__init__", "__call__"  # the special methods that count in a class's fingerprint


@dataclass(frozen=True)
class Extractor:
    """Turns signals into tracks.

    `function(signals, time_ms)` gets a `Signal` for each name in `sensors`, and times that are 200 ms apart. It
    returns, for each name in `tracks`, an array with one value per time, where NaN marks a gap. A recording with long
    pauses is given to it piece by piece.
    """

    name: str
    sensors: tuple[str, ...]  # the sensors, or other columns, that it needs
    tracks: Mapping[str, str]  # each track's name and unit
    function: Callable[[Mapping[str, Signal], np.ndarray], Mapping[str, np.ndarray]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "sensors", (self.sensors,) if isinstance(self.sensors, str) else tuple(self.sensors))
        if not self.sensors or not all(isinstance(sensor, str) for sensor in self.sensors):
            raise EpicError(f"The extractor {self.name!r} must name the sensors that it needs, such as ('gsr',).")
        if not isinstance(self.tracks, Mapping) or not self.tracks:
            raise EpicError(f"The extractor {self.name!r} must map its tracks to their units, such as {{'x': 'mm'}}.")
        if not all(isinstance(text, str) for text in (self.name, *self.tracks, *self.tracks.values())):
            raise EpicError(f"The name, the tracks and the units of the extractor {self.name!r} must be text.")
        if "time" in self.tracks or "" in self.tracks:
            raise EpicError(f"The extractor {self.name!r} needs another name for its track than 'time' or none.")
        if not callable(self.function):
            raise EpicError(f"The extractor {self.name!r} needs a function of the signals and the times.")
        object.__setattr__(self, "tracks", dict(self.tracks))

    def __hash__(self) -> int:
        return hash((self.name, self.sensors, *self.tracks))

    @property
    def fingerprint(self) -> str:
        """A hash that changes with the function's code, and with the values and the user's other code that it uses."""
        return fingerprint_of((TRACKS_VERSION, self.name, self.sensors, self.tracks, self.function))

    def __call__(self, signals: Mapping[str, Signal], time_ms: np.ndarray) -> dict[str, np.ndarray]:
        """The function's tracks, checked against what the extractor declares."""
        try:
            given = self.function(signals, time_ms)
            if not hasattr(given, "keys"):
                raise EpicError(f"it must return a dict of tracks by name, not {type(given).__name__}.")
            tracks = {name: np.asarray(track, float) for name, track in dict(given).items()}
        except Exception as error:
            cause = error if isinstance(error, EpicError) else f"{type(error).__name__}: {error}"
            raise EpicError(f"The extractor {self.name!r} failed: {cause}") from error
        if tracks.keys() != self.tracks.keys():
            raise EpicError(f"The extractor {self.name!r} declares {list(self.tracks)} but gave {list(tracks)}.")
        for name, track in tracks.items():
            if track.shape != time_ms.shape:
                raise EpicError(
                    f"The extractor {self.name!r} gave {name!r} the shape {track.shape}. "
                    f"It needs one value for each of the {len(time_ms)} times in time_ms."
                )
        return tracks


def fingerprint_of(thing: Any) -> str:
    return hashlib.sha256("\n".join(_facts(thing, [])).encode()).hexdigest()[:32]


def _facts(thing: Any, within: list[int]) -> Iterator[str]:
    """What decides a thing's behaviour, as text that is the same in every process. A library counts by its version."""
    if id(thing) in within:
        return
    within = [*within, id(thing)]
    if thing is None or isinstance(thing, str | bytes | int | float | Path):
        yield repr(thing)
    elif isinstance(thing, set | frozenset):
        yield from sorted("\n".join(_facts(member, within)) for member in thing)
    elif isinstance(thing, ModuleType | FunctionType | type) and in_library(thing):
        module = getattr(thing, "__module__", None) or thing.__name__
        version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
        yield f"{module} {getattr(thing, '__qualname__', '')} {version}"
        if isinstance(thing, FunctionType):  # a library's decorator holds the user's function in its closure
            yield from _facts(getattr(thing, "__wrapped__", None), within)
    elif (parts := _parts(thing)) is not None:
        yield f"{len(parts)} parts"
        for part in parts:
            yield from _facts(part, within)
    else:
        import joblib

        yield type(thing).__name__
        with contextlib.suppress(Exception):  # a lock or an open file has no value to hash
            yield joblib.hash(thing)


def _parts(thing: Any) -> list[Any] | None:
    """What a container or a piece of the user's code is made of."""
    if isinstance(thing, tuple | list):
        return list(thing)
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, FunctionType):
        used = {name: thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__}
        closure = [cell.cell_contents for cell in thing.__closure__ or ()]
        return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, closure, used]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, ModuleType | type):
        own = sorted((name, x) for name, x in vars(thing).items() if name in SPECIAL or not name.startswith("__"))
        return [own, getattr(thing, "__bases__", ())]
    if hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]
    if hasattr(thing, "__dict__") and not in_library(type(thing)):
        return [type(thing), vars(thing)]
    return None


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]


def in_library(thing: ModuleType | FunctionType | type) -> bool:
    module = inspect.getmodule(thing)
    name = getattr(module, "__name__", "").partition(".")[0]
    if name == "__main__":  # in a worker, that module's file is the pool's
        return False
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return name in ("epic_kit", *sys.builtin_module_names) or str(getattr(module, "__file__", "")).startswith(folders)
