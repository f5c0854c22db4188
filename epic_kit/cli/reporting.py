"""`epic sweep`, `compare` and `report`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from epic_kit.cli import training
from epic_kit.cli.common import (
    DEFAULT_DATA,
    DataOrStudyOption,
    ForceOption,
    ScenarioOption,
    print_table,
    scenario_number,
)
from epic_kit.core.constants import DEFAULT_RUN, DEFAULT_SWEEP
from epic_kit.core.errors import EpicError

if TYPE_CHECKING:
    from epic_kit.reporting.comparison import RunComparison

app = typer.Typer()

NUMBERS_WIDTH = 80  # of a comparison's columns; in a narrower window, physiology alone goes below
RUNS = "Finished runs on the same data, or a folder that holds some."
LabelsOption = Annotated[
    Path | None, typer.Option(help="The competition's filled test annotations: score on those, not in validation.")
]


@app.command()
def sweep(
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting's values, as in width=32,64 or model=ridge,trees. Repeatable."),
    ] = None,
    without_each_channel: Annotated[
        bool, typer.Option("--without-each-channel", help="Also train without each sensor in turn.")
    ] = False,
    scenario: ScenarioOption = "all",
    fold: training.FoldOption = None,
    data: DataOrStudyOption = DEFAULT_DATA,
    holdout: training.HoldoutOption = None,
    folds: training.FoldsOption = None,
    run_dir: Annotated[Path, typer.Option(help="The folder that gets a run for each variant.")] = DEFAULT_SWEEP,
    model: training.ModelOption = None,
    preset: training.PresetOption = None,
    config: training.ConfigOption = None,
    assignments: training.SetOption = None,
    channels: training.ChannelsOption = None,
    seed: training.SeedOption = None,
    no_cohort: training.NoCohortOption = False,
    device: training.DeviceOption = "auto",
    backend: training.BackendOption = "auto",
    members_at_once: training.MembersAtOnceOption = None,
    tensorboard: training.TensorboardOption = False,
) -> None:
    """Train a run for every combination of some settings, or without each sensor, and compare them in validation.

    The same command resumes an interrupted sweep. Under torchrun the ranks share the work.
    """
    settings, values = training.overrides(assignments, channels, seed, no_cohort), _grid(grid or [])

    from epic_kit.jobs.sweep import sweep

    result = sweep(
        data,
        run_dir,
        grid=values,
        without_each_channel=without_each_channel,
        settings=settings,
        preset=preset,
        config=config,
        model=model or None,
        scenario=scenario_number(scenario),
        fold=fold,
        holdout=holdout,
        folds=folds,
        members_at_once=members_at_once,
        device=device,
        backend=backend,
        tensorboard=tensorboard,
    )
    if os.environ.get("RANK", "0") == "0":
        _print_comparison(result.comparison, result.comparison.omissions())  # the runs' names tell their settings
        typer.echo(f"Next: epic report {shlex.join(map(str, [result.runs[0], run_dir]))}")


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(help=f"{RUNS} The first is the reference.")],
    labels: LabelsOption = None,
    test: Annotated[bool, typer.Option("--test", help="Score on a study's outer folds, not in validation.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    out: Annotated[Path | None, typer.Option(help="Also write the table to a .json, .csv, .md or .tex file.")] = None,
    force: ForceOption = False,
) -> None:
    """Give one table of runs beside the constant and the anchor, with each one's paired difference from the first."""
    from epic_kit.reporting.comparison import compared

    comparison = compared(runs, labels, test, out, force)
    if as_json:
        typer.echo(comparison.to_json(), nl=False)
    else:
        _print_comparison(comparison, comparison.notes())
    if out:
        typer.echo(f"Wrote {out}", err=as_json)


@app.command()
def report(
    runs: Annotated[list[Path] | None, typer.Argument(help=RUNS, show_default=str(DEFAULT_RUN))] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    run_dir: Annotated[list[Path] | None, typer.Option(help="Another way to name a run. Repeatable.")] = None,
    labels: LabelsOption = None,
    figures: Annotated[
        Path | None, typer.Option(help="A folder that gets each figure as PDF, and its numbers as CSV.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Write one self-contained page on what one or several runs found, with their errors, weights and signals."""
    from epic_kit.reporting.page import report

    result = report(out, [*(run_dir or []), *(runs or [])] or DEFAULT_RUN, labels, figures=figures, force=force)
    also = f", and {len(result.figures)} figures with their numbers to {figures}" if figures else ""
    typer.echo(f"{result.finding}\nWrote {result.path}{also}")


def _grid(options: list[str]) -> dict[str, str]:
    grid: dict[str, str] = {}
    for option in options:
        key, equals, values = (part.strip() for part in option.partition("="))
        if not equals:
            raise EpicError(f"--grid takes KEY=A,B, such as width=32,64, not {option!r}.")
        if key in grid:
            raise EpicError(f"--grid gives {key} twice. List all its values in one, as in {key}={grid[key]},{values}.")
        grid[key] = values
    return grid


def _print_comparison(comparison: "RunComparison", notes: list[str]) -> None:
    header, rows = comparison.table()
    if sys.stdout.isatty() and max(len(row[0]) for row in rows) + NUMBERS_WIDTH > shutil.get_terminal_size().columns:
        print_table(comparison.title, header[:4], [row[:4] for row in rows])
        print_table("", [header[0], *header[4:]], [[row[0], *row[4:]] for row in rows if row[4]])
    else:
        print_table(comparison.title, header, rows)
    for line in notes + comparison.findings():
        typer.echo(line)
