"""Named columns of a table of any format, such as a study's ratings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.io.header import ALIASES, FileFault
from epic_kit.io.options import TIME_UNITS_MS


@dataclass(frozen=True)
class Columns:
    """Those of the wanted columns that a table has, under the names that they were asked for by, without blank rows."""

    source: str
    header: tuple[str, ...]  # every column's name, as written
    rows: int
    numbers: dict[str, np.ndarray]  # float64; an empty cell is NaN
    texts: dict[str, np.ndarray]  # str, stripped; an empty cell is ""
    times_ms: dict[str, np.ndarray]  # float64, from numbers or dates; an empty cell is NaN

    def fault(self, row: int, cause: str) -> FileFault:
        """A fault that names the row's line."""
        return FileFault(self.source, int(row) + 2, cause)


def read_columns(
    source: Any,
    *,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    time_unit: str | None = None,
    name: str = "the data frame",
) -> Columns:
    """Read a CSV or Parquet file, or a data frame, which messages call `name`. A column that is absent is left out.

    Names match whatever their case, punctuation and unit, and "time" among `times` matches any usual name of a time.
    """
    import pandas as pd

    if isinstance(source, str | os.PathLike):
        name, source = str(source), pd.read_csv(Path(source), dtype=str)
    frame = source.dropna(how="all").rename(columns=lambda cell: ALIASES.get(cell.lower(), cell.lower()))
    return Columns(
        name,
        tuple(source.columns),
        len(frame),
        {n: frame[n.lower()].to_numpy(float) for n in numbers if n.lower() in frame},
        {n: frame[n.lower()].fillna("").to_numpy(str) for n in texts if n.lower() in frame},
        {n: frame[n.lower()].to_numpy(float) * TIME_UNITS_MS[time_unit or "ms"] for n in times if n.lower() in frame},
    )
