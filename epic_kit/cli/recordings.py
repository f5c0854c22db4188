"""The `features` command, and the options that say what a recording's file does not."""

from pathlib import Path
from typing import Annotated

import typer

from epic_kit.cli.common import ForceOption

app = typer.Typer()

_PANEL = "What the file does not say"
SensorOption = Annotated[
    list[str] | None,
    typer.Option(
        "--sensor",
        metavar="SENSOR=NAME",
        help="The column or channel that holds a sensor, or the time, as in gsr='Channel 3'. Repeat it for others.",
        rich_help_panel=_PANEL,
    ),
]
UnitOption = Annotated[
    list[str] | None,
    typer.Option(
        "--unit",
        metavar="SENSOR=UNIT",
        help="A sensor's unit, as in gsr=kohm or skt=f. Repeat it for others.",
        rich_help_panel=_PANEL,
    ),
]
RateOption = Annotated[
    float | None,
    typer.Option("--rate", metavar="HZ", help="The sampling rate of a table without times.", rich_help_panel=_PANEL),
]
TimeUnitOption = Annotated[
    str | None,
    typer.Option(
        "--time-unit", metavar="UNIT", help="Of a table's times: s, ms, us, ns or min.", rich_help_panel=_PANEL
    ),
]
DecimalOption = Annotated[
    str | None,
    typer.Option(
        "--decimal",
        metavar="MARK",
        help="point or comma, where 1,005 could be read either way.",
        rich_help_panel=_PANEL,
    ),
]


@app.command()
def features(
    file: Annotated[
        Path, typer.Argument(help="A recording: CSV, Parquet, EDF, BDF, BIOPAC, WFDB, OpenSignals or Empatica E4.")
    ],
    out: Annotated[Path | None, typer.Option(help="The CSV file to write.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="A PNG file that shows each signal's beats, tracks and gaps.")
    ] = None,
    channels: Annotated[str, typer.Option(help="The sensors to read, as in ecg,eda.", show_default="all")] = "",
    sensor: SensorOption = None,
    unit: UnitOption = None,
    rate: RateOption = None,
    time_unit: TimeUnitOption = None,
    decimal: DecimalOption = None,
    force: ForceOption = False,
) -> None:
    """Export a recording's slow tracks, such as heart rate, in physical units.

    An empty cell marks where a sensor cannot tell.
    """
    if out is None and plot is None:
        raise typer.BadParameter("name a file to write with --out, --plot or both.")
    from epic_kit.io.options import ReadOptions
    from epic_kit.io.tracks import write_features

    options = ReadOptions.of(
        channels=channels, sensors=sensor, units=unit, rate_hz=rate, time_unit=time_unit, decimal=decimal
    )
    tracks = write_features(file, out, options, plot, force)
    if out:
        typer.echo(f"Wrote {len(tracks)} rows to {out}: time, {', '.join(tracks.names)}.")
    if plot:
        typer.echo(f"Drew the signals and their tracks in {plot}.")
