"""A recording's tracks as a table."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.io.recording import as_inputs, read_recording

if TYPE_CHECKING:
    import pandas as pd


def features(path: Path | str) -> "pd.DataFrame":
    """`time` in ms and the recording's slow tracks in physical units. NaN marks a gap."""
    import pandas as pd

    return pd.DataFrame(_columns(Path(path)))


def write_features(path: Path, out: Path) -> tuple[int, list[str]]:
    """Write `features(path)` as CSV, with gaps as empty cells. Returns the number of rows and the columns."""
    if out.is_dir():
        raise EpicError(f"{out} is a folder; name the CSV file to write.")
    require_writable(out, [path])
    frame = pl.DataFrame(_columns(path), nan_to_null=True)
    with output(out) as scratch, scratch.open("wb") as file:
        frame.write_csv(file)
    return len(frame), frame.columns


def _columns(path: Path) -> dict[str, np.ndarray]:
    tracks = as_inputs(read_recording(path), "tracks")
    return {"time": tracks.time_ms.round(6)} | {name: tracks[name] for name in tracks.names}
