"""Options and output that several commands share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

DataOption = Annotated[Path, typer.Option("--data", envvar="EPIC_DATA", help="The folder that holds scenario_1 to 4.")]
DataOrStudyOption = Annotated[
    Path, typer.Option("--data", envvar="EPIC_DATA", help="A study file, or the folder that holds scenario_1 to 4.")
]
ScenarioOption = Annotated[Literal["all", "1", "2", "3", "4"], typer.Option(help="One scenario, or all.")]
FoldOption = Annotated[int | None, typer.Option(min=0, help="One fold of the scenario.", show_default="all")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace a file that epic-kit did not write.")]
DEFAULT_DATA = Path("data")

PIPED_WIDTH = 200
NARROWEST = 8  # for a table's first column


def scenario_number(option: str) -> int | None:
    return None if option == "all" else int(option)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print to standard output: ruled on a terminal, plain and unwrapped in a pipe."""
    out = Console(markup=False, highlight=False)
    table = Table(
        box=box.SIMPLE_HEAD if out.is_terminal else None,
        pad_edge=False,
        collapse_padding=out.is_terminal,
        show_edge=False,
    )
    if not out.is_terminal:
        out.width = PIPED_WIDTH
    rows = list(rows)
    # Where the window is narrow, the headers wrap first and then the names, so that no number is broken.
    needed = [
        max(map(cell_len, [*name.split(), *cells]), default=0) for name, *cells in zip(header, *rows, strict=True)
    ]
    room = out.width - sum(needed[1:]) - 2 * len(needed[1:])
    whole = sum(max(map(cell_len, column)) + 2 for column in zip(header, *rows, strict=True)) <= out.width
    widths = [None] * len(header) if whole or room < NARROWEST else [min(needed[0], room), *needed[1:]]
    for place, (name, width) in enumerate(zip(header, widths, strict=True)):
        table.add_column(name, justify="right" if place else "left", overflow="fold", width=width)
    for row in rows:
        table.add_row(*row)
    out.print(title, table, sep="\n")
