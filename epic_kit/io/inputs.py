"""Recordings as the models' inputs, through the cache, with what the checks of a data set need to know of each."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.series import Recording, Series
from epic_kit.core.trials import Trial
from epic_kit.io import cache, store
from epic_kit.io.header import FileFault
from epic_kit.io.leaks import Marks, marks_of
from epic_kit.io.options import ReadOptions
from epic_kit.io.readers import Read, Reader, as_fault, read_all
from epic_kit.io.recording import NO_OPTIONS, Inputs, Session, as_inputs, columns_in, files_of, read_session
from epic_kit.signals import TRACKS_VERSION
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.units import typical_levels

Companions = Mapping[Path, Sequence[Path]]  # for a recording, the files that hold its other sensors on the same clock
Choice = tuple[Inputs, tuple[str, ...]]  # a kind of inputs, and the sensors to make them of; none means all

_CHOICES: ContextVar[frozenset[Choice]] = ContextVar("choices", default=frozenset())


@dataclass(frozen=True)
class About:
    """What is known of a recording beside its inputs."""

    source: str  # its path, or a name for its data frame
    digest: str  # of its file's content; a study adds that of a data frame
    rates_hz: dict[str, float]  # of each of its sensors and other columns
    start_ms: float
    end_ms: float
    gaps: dict[str, float]  # each sensor's share, from 0 to 1
    levels: dict[str, float]  # the size of each live sensor's values
    marks: Marks = field(repr=False)
    stimuli: list[tuple[str, float, float]]  # each stretch of the stimulus column, with its first and last time
    notes: list[str] = field(default_factory=list)  # on which columns were read and which were ignored

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(self.rates_hz)

    @property
    def rate_hz(self) -> float:
        """Of its fastest sensor."""
        return max(self.rates_hz.values())

    @property
    def steps(self) -> int:
        """Its length at `rate_hz`."""
        return round((self.end_ms - self.start_ms) * self.rate_hz / 1000) + 1


@dataclass(frozen=True)
class Loaded:
    """Recordings with the same content share their arrays: do not write to them."""

    inputs: Series
    about: About


@dataclass(frozen=True, kw_only=True)
class RecordedTrial(Trial):
    """A trial that knows its recording."""

    about: About


class _MappedSeries(Series):
    """A series that maps its values when asked for them, since a map holds a file open for as long as it lives."""

    @property
    def values(self) -> np.ndarray:
        stored = self.__dict__["values"]
        return stored() if isinstance(stored, store.Mapped) else stored

    @values.setter
    def values(self, stored: Any) -> None:
        self.__dict__["values"] = stored

    def __len__(self) -> int:
        return self.__dict__["values"].shape[0]


def load_inputs(
    sources: Sequence[Any], inputs: Inputs, options: ReadOptions = NO_OPTIONS, extractors: Sequence[Extractor] = ()
) -> list[Loaded]:
    """Read recordings, each a path of any format or a data frame. The error tells the faults of them all."""
    results = try_inputs(sources, inputs, options, extractors)
    if faults := [str(result) for result in results if isinstance(result, FileFault)]:
        raise EpicError("\n".join(faults))
    return [result for result in results if isinstance(result, Loaded)]


def try_inputs(
    sources: Sequence[Any],
    inputs: Inputs,
    options: ReadOptions = NO_OPTIONS,
    extractors: Sequence[Extractor] = (),
    names: Sequence[str] = (),
) -> list[Loaded | FileFault]:
    """`load_inputs` with a recording's fault in its place. Messages call a data frame by its place in `names`."""
    paths = {place: Path(source) for place, source in enumerate(sources) if isinstance(source, str | os.PathLike)}
    reader = recording_reader(inputs, options, extractors)
    reads = dict(zip(paths, read_all([(path, reader) for path in paths.values()]), strict=True))
    results: list[Loaded | FileFault] = []
    for place, source in enumerate(sources):
        name = str(paths.get(place) or (names[place] if names else f"data frame {place + 1}"))
        if place not in paths:
            try:
                reads[place] = Read("", _entry(_session(source, options), inputs, extractors))
            except EpicError as error:
                reads[place] = FileFault(name, *as_fault(error, name).args[1:])
        results.append(loaded(read, name) if isinstance(read := reads[place], Read) else read)
    return results


@contextmanager
def reading_once(choices: Iterable[Choice]) -> Iterator[None]:
    """Meanwhile, a file that has to be parsed for one of these choices goes into the cache for all of them."""
    token = _CHOICES.set(frozenset(choices))
    try:
        yield
    finally:
        _CHOICES.reset(token)


def recording_reader(
    inputs: Inputs, options: ReadOptions, extractors: Sequence[Extractor] = (), companions: Companions | None = None
) -> Reader:
    from epic_kit.signals.tracks import extractors_for

    extractors_for((), extractors)  # refuses what is no extractor
    fingerprints = [extractor.fingerprint for extractor in extractors]

    def shelf(own: ReadOptions) -> str:
        return f"{inputs}-{digest(repr((TRACKS_VERSION, own, fingerprints)).encode())[:16]}"

    choices = [replace(options, channels=channels) for kind, channels in _CHOICES.get() if kind == inputs]
    others = {shelf(own): own for own in choices if own != options}
    parse = partial(
        _parse, inputs=inputs, options=options, others=others, extractors=tuple(extractors), companions=companions or {}
    )
    return Reader(shelf(options), parse, partial(_files_of, companions=companions or {}))


def _files_of(path: Path, companions: Companions) -> list[Path]:
    return [file for part in (path, *companions.get(path, ())) for file in files_of(part)]


def loaded(read: Read, source: str) -> Loaded:
    """What `recording_reader` has read."""
    facts, arrays = read.entry.facts, read.entry.arrays
    kind, values = (_MappedSeries, arrays[cache.MAPPED]) if cache.MAPPED in arrays else (Series, arrays["values"])
    marks = Marks(tuple(facts["about"]["rates_hz"]), arrays["marks"], arrays["places"])
    series = kind(facts["start_ms"], facts["rate_hz"], tuple(facts["names"]), values)
    return Loaded(series, About(source, read.digest, marks=marks, **facts["about"]))


def cut(series: Series, from_ms: float, to_ms: float, earlier_ms: float = 0) -> Series:
    """The steps from the one nearest `from_ms` to the one nearest `to_ms`. Values that lie on disk stay there.

    The result's clock reads `earlier_ms` less.
    """
    first, last = series.step_at(np.array([from_ms, to_ms])).tolist()
    values, width = vars(series)["values"], len(series.names)
    if isinstance(values, store.Mapped):
        values = store.Mapped(values.path, values.offset + first * width * 4, (last + 1 - first, width))
    else:
        values = values[first : last + 1]
    return replace(series, start_ms=series.start_ms + first * 1000 / series.rate_hz - earlier_ms, values=values)


def gaps_of(series: Series, sensors: Sequence[str], inputs: Inputs) -> dict[str, float]:
    """Each sensor's share of gaps. Raw samples are not judged: only empty cells and a constant sensor count."""
    if inputs == "tracks":
        from epic_kit.signals.tracks import sensor_gaps

        return sensor_gaps(series, sensors)
    probes = series.values[:: max(len(series) // 10_000, 1)]
    varies = np.fmax.reduce(probes) > np.fmin.reduce(probes)
    return dict(zip(series.names, np.where(varies, np.isnan(probes).mean(axis=0), 1).tolist(), strict=True))


def _parse(
    paths: list[Path],
    inputs: Inputs,
    options: ReadOptions,
    others: Mapping[str, ReadOptions],
    extractors: Sequence[Extractor],
    companions: Companions,
) -> Iterator[cache.Entry | FileFault]:
    """`others` differ from `options` in their channels alone. Each one's entry is made of the same samples."""
    choices = [own.channels for own in (options, *others.values())]
    widest = replace(options, channels=tuple(n for n in SENSORS if all(choices) and any(n in own for own in choices)))

    def entries(parts: Sequence[Path]) -> cache.Entry:
        sessions = [_session(part, widest) for part in parts]
        made: dict[tuple, np.ndarray] | None = {} if others else None

        def entry(own: ReadOptions) -> cache.Entry:
            return _entry(_joined([_narrowed(session, own) for session in sessions]), inputs, extractors, made)

        def possible(own: ReadOptions) -> bool:
            return not own.require or all(set(own.channels) <= set(each.recording.signals) for each in sessions)

        if not possible(options):  # reading it so tells which sensor it lacks
            sessions = [_session(part, options) for part in parts]
        return replace(entry(options), also={shelf: entry(own) for shelf, own in others.items() if possible(own)})

    for path in paths:
        try:
            yield entries([path, *companions.get(path, ())])
        except (EpicError, OSError) as error:
            yield as_fault(error, path)


def _session(source: Any, options: ReadOptions) -> Session:
    """Where a recording may lack sensors, it may also have none but those that were not chosen."""
    try:
        return read_session(source, options)
    except EpicError:
        everything = replace(options, channels=())
        if options.require or not options.channels or columns_in(source, options) or not columns_in(source, everything):
            raise
    return _narrowed(read_session(source, everything), options)


def _narrowed(session: Session, options: ReadOptions) -> Session:
    """With only the chosen sensors. If that leaves nothing, gaps keep its clock, under names that no track reads."""
    signals = session.recording.signals
    chosen = {name: own for name, own in signals.items() if name in (*(options.channels or SENSORS), *options.columns)}
    gaps = {
        f"unused {name.removeprefix('unused ')}": [
            replace(each, values=np.broadcast_to(np.float32(np.nan), len(each.values))) for each in own
        ]
        for name, own in signals.items()
    }
    return replace(
        session, recording=Recording(chosen or gaps), notes=session.notes if len(chosen) == len(signals) else []
    )


def _joined(sessions: Sequence[Session]) -> Session:
    if len(sessions) == 1:
        return sessions[0]
    signals = {name: stretches for session in sessions for name, stretches in session.recording.signals.items()}
    names = sorted(signals, key=lambda name: (*SENSORS, name).index(name))
    stimuli = next((session.stimuli for session in sessions if session.stimuli), [])
    return Session(Recording({name: signals[name] for name in names}), stimuli)


def _entry(
    session: Session, inputs: Inputs, extractors: Sequence[Extractor], made: dict[tuple, np.ndarray] | None = None
) -> cache.Entry:
    recording = session.recording
    series, marks = as_inputs(recording, inputs, extractors, made=made), marks_of(recording)
    about = {
        "rates_hz": {name: stretches[0].rate_hz for name, stretches in recording.signals.items()},
        "start_ms": recording.start_ms,
        "end_ms": recording.end_ms,
        "gaps": gaps_of(series, list(recording.signals), inputs),
        "levels": typical_levels(recording),
        "stimuli": session.stimuli,
        "notes": session.notes,
    }
    facts = {"start_ms": series.start_ms, "rate_hz": series.rate_hz, "names": series.names, "about": about}
    place = cache.MAPPED if inputs == "raw" else "values"
    return cache.Entry(facts, {place: series.values, "marks": marks.hashes, "places": marks.places})
