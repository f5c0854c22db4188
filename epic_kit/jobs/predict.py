"""`predict`: ratings for any recordings, from physiology alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epic_kit.competition.layout import parse_name
from epic_kit.core.clips import grouped
from epic_kit.core.constants import DEFAULT_RUN, LABEL_STEP_MS, BackendName, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.core.progress import log
from epic_kit.core.series import interpolate
from epic_kit.core.trials import Trial
from epic_kit.evaluation.ensemble import Ensemble, Reading
from epic_kit.evaluation.run import Run
from epic_kit.io.clock import regular_times
from epic_kit.io.inputs import Loaded, try_inputs
from epic_kit.io.options import Pairs, ReadOptions
from epic_kit.io.recording import files_of
from epic_kit.models.learners import Compute
from epic_kit.signals.extractor import Extractor


class Frames(dict[Any, pd.DataFrame]):
    """By a recording's path, as a Path or as text; a data frame's by its place among the recordings."""

    def __missing__(self, key: Any) -> pd.DataFrame:
        if isinstance(key, str) and Path(key) in self.keys():
            return self[Path(key)]
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(Path(key) if isinstance(key, str) else key)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


@dataclass(frozen=True)
class Prediction:
    frames: Frames  # time, the targets, each target's `_sd`, and gap
    members: int
    validation_rmse: float  # of a prediction from physiology alone, with the sensors that these recordings have,
    constant_rmse: float  # and of answering neutral, on the run's validation trials
    notes: list[str]


def predict(
    files: Any,
    run_dir: Path | str = DEFAULT_RUN,
    out: Path | str | None = None,
    *,
    same_subject: bool = False,
    model: Any = None,
    extractors: Sequence[Extractor] = (),
    channels: Iterable[str] | str = (),
    sensors: Pairs = None,
    units: Pairs = None,
    rate_hz: float | None = None,
    time_unit: str | None = None,
    decimal: str | None = None,
    device: Device = "auto",
    backend: BackendName = "auto",
    force: bool = False,
) -> Prediction:
    """Average the members of all the run's folds, at 20 Hz. With `out`, write a CSV file there for each recording.

    `files` is a path or a data frame, or several. They are scaled by subject: by the id in `sub_<S>_vid_<V>.csv`, else
    each alone, unless `same_subject`. A run never runs code that it names, so give its `model` and `extractors` again
    if they are your own. `channels` leaves out all other sensors, and the options after it are those of `features`.
    """
    given = enumerate(files if _several(files) else [files])
    sources: dict[Any, Any] = dict(
        (Path(each), Path(each)) if isinstance(each, str | PathLike) else (n, each) for n, each in given
    )
    if not sources:
        raise EpicError("Name at least one recording to predict.")
    inputs = [file for key in sources if out and isinstance(key, Path) and key.exists() for file in files_of(key)]
    targets = _targets(list(sources), Path(out), inputs, force) if out else {}
    run = Run.open(run_dir)
    ensemble = Ensemble(run, model, extractors, Compute(device, backend))

    options = {"sensors": sensors, "units": units, "rate_hz": rate_hz, "time_unit": time_unit, "decimal": decimal}
    told = {key: value for key, value in options.items() if value or value == 0}
    ids = [parse_name(key.name) if isinstance(key, Path) else None for key in sources]
    subjects = ["" if same_subject else str(own[0]) if own else f"recording {n}" for n, own in enumerate(ids)]
    chosen = ReadOptions.of(channels=channels).channels
    read: dict[Reading, list[Trial]] = {}
    for reading in dict.fromkeys(ensemble.readings.values()):
        narrowed = _narrowed(reading, chosen, ensemble.can_do_without)
        recordings, notes = _read(run, sources, narrowed, told, require=not ensemble.can_do_without)
        _log_columns(recordings)
        read[reading] = [_trial(subject, each, reading) for subject, each in zip(subjects, recordings, strict=True)]
    trials = next(iter(read.values()))
    for others in read.values():  # one device's sensors need not start and end together
        others[:] = [replace(other, time_ms=trial.time_ms) for other, trial in zip(others, trials, strict=True)]

    frames, (clips, mean, spread) = Frames(), ensemble.predict(read)
    for key, trial, clip, *parts in zip(sources, trials, clips, mean, spread, strict=True):
        header = [*run.targets.names, *(f"{name}_sd" for name in run.targets.names)]
        frames[key] = frame = pd.DataFrame(interpolate(np.hstack(parts), clip.time_ms, trial.time_ms), columns=header)
        frame.insert(0, "time", trial.time_ms, allow_duplicates=True)
        frame.insert(
            frame.shape[1], "gap", np.isnan(trial.inputs.values).mean(1)[trial.inputs.step_at(trial.time_ms)], True
        )
    for key, target in targets.items():
        with output(target, inputs, force) as scratch:
            frames[key].round(4 + _more_decimals(run)).to_csv(scratch, index=False)

    missing = {tuple(name for name in trial.inputs.names if np.isnan(trial.inputs[name]).all()) for trial in trials}
    rmse, constant, worth = ensemble.worth(missing - {()})
    if run.settings.normalise and 1 in Counter(trial.subject for trial in trials).values():
        worth.append(
            "A subject's only recording is scaled by itself, which hides how it differs from that subject's usual "
            "state: expect less than validation shows. Give several recordings of one person with --same-subject."
        )
    return Prediction(frames, ensemble.members, rmse, constant, worth + notes)


def _several(files: Any) -> bool:
    """Text, tables and arrays of numbers can be iterated too, but each is meant as one recording."""
    numbers = isinstance(files, np.ndarray | pd.Series) and files.dtype.kind in "fiu"
    return isinstance(files, Iterable) and not (
        numbers or isinstance(files, str | Mapping) or hasattr(files, "columns")
    )


def _narrowed(reading: Reading, chosen: Sequence[str], can_do_without: bool) -> Reading:
    kept = tuple(name for name in reading.channels if not chosen or name in chosen)
    if kept != reading.channels and not (kept and can_do_without):
        need = "at least one of them" if can_do_without else "all of them"
        raise EpicError(f"The run reads {', '.join(reading.channels)}, so --channels must name {need}.")
    return replace(reading, channels=kept)


def _log_columns(recordings: Sequence[Loaded]) -> None:
    for notes, (first, *others) in grouped(recordings, lambda each: " ".join(each.about.notes)).items():
        if notes:
            log.info("%s%s: %s", first.about.source, f" and {len(others)} more" if others else "", notes)


def _trial(subject: str, recording: Loaded, reading: Reading) -> Trial:
    about, series = recording.about, recording.inputs.with_columns(reading.names)
    if np.isnan(series.values).all():
        raise EpicError(
            f"{about.source}: every sensor that the run reads ({', '.join([*reading.channels, *reading.others])}) is "
            "missing, empty, stuck or only noise, so there is nothing to predict from."
        )
    time_ms = regular_times(about.start_ms, about.end_ms, 1000 / LABEL_STEP_MS)
    return Trial(subject, "", about.source, series, time_ms, None)


def _read(
    run: Run, sources: Mapping[Any, Any], reading: Reading, told: dict[str, Any], require: bool
) -> tuple[list[Loaded], list[str]]:
    """Recordings are read as the run's study said its own are, where that fits them and the user says nothing else."""
    borrowed = {key: value for key, value in run.reading.items() if key not in told}

    def attempt(keys: Sequence[Any], options: dict[str, Any]) -> dict[Any, Any]:
        labels = [f"data frame {key + 1}" if isinstance(key, int) else "" for key in keys]
        how = ReadOptions.of(channels=reading.channels, columns=reading.others, require=require, **options)
        how = replace(how, own_units_first="units" not in told)
        results = try_inputs([sources[key] for key in keys], reading.inputs, how, reading.extractors, labels)
        return dict(zip(keys, results, strict=True))

    read, notes = attempt(list(sources), borrowed | told), []
    if borrowed and (fitting := [key for key in read if isinstance(read[key], Loaded)]):
        notes.append(
            f"Read as the study's recordings were, with {', '.join(f'{k} = {v}' for k, v in borrowed.items())}."
        )
    if borrowed and (others := [key for key in read if key not in fitting]):
        read |= attempt(others, told)
    if faults := [str(result) for result in read.values() if not isinstance(result, Loaded)]:
        raise EpicError("\n".join(faults))
    return list(read.values()), notes


def _more_decimals(run: Run) -> int:
    """Than a nine-point scale needs."""
    return max(0, int(np.ceil(-np.log10(run.targets.unit.min()))))


def _targets(keys: Sequence[Path | int], out: Path, inputs: Sequence[Path], force: bool) -> dict[Path | int, Path]:
    stems = {key: key.absolute().stem if isinstance(key, Path) else f"recording_{key + 1}" for key in keys}
    name, count = Counter(stem.casefold() for stem in stems.values()).most_common(1)[0]
    if count > 1:
        raise EpicError(f"{count} recordings are named {name}, and their predictions would share one file in {out}.")
    targets = {key: out / f"{stem}.csv" for key, stem in stems.items()}
    for target in targets.values():
        require_writable(target, inputs, force)
    return targets
