"""`epic report`."""

from pathlib import Path
from typing import Annotated

import typer

from epic_kit.cli.training import RunOption
from epic_kit.core.constants import DEFAULT_RUN

app = typer.Typer()


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    run_dir: RunOption = DEFAULT_RUN,
    labels: Annotated[
        Path | None, typer.Option(help="Filled test annotations. Without them the page shows out-of-fold results.")
    ] = None,
) -> None:
    """Write one self-contained page of a run's scores, learning curves, errors and traces."""
    from epic_kit.reporting.page import report

    typer.echo(f"Wrote {report(out, run_dir, labels).path}")
