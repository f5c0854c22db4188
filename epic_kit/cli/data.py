"""`epic fetch`, `epic init` and `epic simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from epic_kit.cli.common import DEFAULT_DATA, DataOption, ForceOption
from epic_kit.core.errors import EpicError

app = typer.Typer()


@app.command()
def fetch(
    data: DataOption = DEFAULT_DATA,
    scenario: Annotated[
        list[str] | None, typer.Option(help="1 to 4, or all. Repeat it, or use commas.", show_default="all")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL_OR_FOLDER",
            help="Where scenario_<N>_with_test.zip lie.",
            show_default="the organisers' release on GitHub",
        ),
    ] = None,
) -> None:
    """Download and unpack the competition's data, about 14 GB in all.

    Scenarios that are already there are left alone, so the same command finishes an interrupted download.
    """
    from epic_kit.competition.fetch import fetch

    words = {word.strip() for value in scenario or ["all"] for word in value.split(",")}
    if unknown := words - {"all", "1", "2", "3", "4"}:
        raise EpicError(f"Unknown scenario {min(unknown)!r}; choose from 1, 2, 3, 4 and all.")
    fetch(data, None if "all" in words else sorted(map(int, words)), source)
    typer.echo(f"The data is in {data}. Give that folder as --data to `epic check` and `epic train`.")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder that holds a study's recordings and ratings.")] = Path(),
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="FOLDER/study.toml")] = None,
    force: ForceOption = False,
) -> None:
    """Draft a study file from the recordings and ratings in a folder."""
    from epic_kit.study.draft import init

    path = init(folder, out, force=force)
    typer.echo(path.read_text(encoding="utf-8"))
    typer.echo(f"Wrote this draft to {path}. Correct it, above all the scales, and run `epic check --data {path}`.")


@app.command()
def simulate(
    out: Annotated[Path, typer.Argument(help="The folder to write data/ and labels/ into.")],
    size: Annotated[
        Literal["tiny", "full"], typer.Option(help="tiny: 5 subjects at 100 Hz, 0.2 GB. full: 30 at 1 kHz, 14 GB.")
    ] = "tiny",
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same files.")] = 0,
) -> None:
    """Write a simulated eight-sensor data set in the EPiC layout."""
    from epic_kit.competition.simulate import simulate

    simulate(out, size, seed)
    typer.echo(f"Wrote simulated data to {out / 'data'}, and its test labels to {out / 'labels'}.")
