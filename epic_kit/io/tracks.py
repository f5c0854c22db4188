"""A recording's tracks as a table."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.core.progress import log, progress
from epic_kit.core.series import Series
from epic_kit.io.health import DEAD
from epic_kit.io.inputs import gaps_of
from epic_kit.io.options import Pairs, ReadOptions
from epic_kit.io.recording import NO_OPTIONS, as_inputs, files_of, read_session
from epic_kit.signals.extractor import Extractor

if TYPE_CHECKING:
    import pandas as pd

READING_SHARE = 0.6  # of the time that a large CSV file takes


def features(
    path: Any,
    *,
    rate_hz: float | None = None,
    sensors: Pairs = None,
    units: Pairs = None,
    time_unit: str | None = None,
    decimal: str | None = None,
    channels: Iterable[str] = (),
    extractors: Sequence[Extractor] = (),
    plot: Path | str | None = None,
    force: bool = False,
) -> "pd.DataFrame":
    """`time` in ms and a recording's slow tracks in physical units. NaN marks a gap.

    `path` names a recording of any format, or is a data frame. The options say what it does not, as in
    `sensors={"gsr": "Channel 3"}` or `units={"gsr": "kohm"}`. `plot` names a PNG file to draw it all in.
    """
    import pandas as pd

    from epic_kit.signals.tracks import extractors_for

    extractors_for((), extractors)  # refuses what is no extractor
    needed = [name for extractor in extractors for name in extractor.sensors if name not in SENSORS]
    options = ReadOptions.of(
        channels=channels,
        sensors=sensors,
        units=units,
        rate_hz=rate_hz,
        time_unit=time_unit,
        decimal=decimal,
        columns=needed,
    )
    return pd.DataFrame(_columns(_tracks(path, options, extractors, None if plot is None else Path(plot), force)))


def write_features(
    path: Path, out: Path | None, options: ReadOptions = NO_OPTIONS, plot: Path | None = None, force: bool = False
) -> Series:
    """Write the tracks to `out` as CSV, with gaps as empty cells, and return them."""
    if out is None:
        return _tracks(path, options, (), plot, force)
    if plot and plot.resolve() == out.resolve():
        raise EpicError(f"--out and --plot both name {out}.")
    require_writable(out, _inputs(path), force)
    tracks = _tracks(path, options, (), plot, force)
    with output(out, force=force) as scratch, scratch.open("wb") as file:
        pl.DataFrame(_columns(tracks), nan_to_null=True).write_csv(file)
    return tracks


def _tracks(
    source: Any, options: ReadOptions, extractors: Sequence[Extractor], plot: Path | None, force: bool
) -> Series:
    if plot:
        if plot.suffix.lower() != ".png":
            raise EpicError(f"The plot is a PNG file, so its name must end in .png, not {plot.name!r}.")
        require_writable(plot, _inputs(source), force)
    with progress("Reading", 1) as advance:
        session = read_session(source, options, lambda share: advance(READING_SHARE * share))
        for note in session.notes:
            log.info("%s", note)
        tracks = as_inputs(session.recording, "tracks", extractors, lambda share: advance((1 - READING_SHARE) * share))
    for sensor, share in gaps_of(tracks, list(session.recording.signals), "tracks").items():
        if share >= DEAD:
            log.warning("%s is %.0f%% gap: it is empty, stuck, only noise or in another unit.", sensor, 100 * share)
    if plot:
        from epic_kit.signals.plot import plot_recording

        with output(plot, force=force) as scratch:
            plot_recording(session.recording, scratch, tracks)
    return tracks


def _inputs(source: Any) -> list[Path]:
    """All of a folder counts, since the files of an export that are not read are no less the user's."""
    if not isinstance(source, str | os.PathLike):
        return []
    try:
        return [Path(source), *files_of(Path(source))]
    except OSError as error:
        raise EpicError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def _columns(tracks: Series) -> dict[str, np.ndarray]:
    return {"time": tracks.time_ms.round(3)} | {name: tracks[name] for name in tracks.names}
