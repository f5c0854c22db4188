"""The `epic` command. Its modules parse and print; they import the library inside each command, so help is quick."""

import logging
import sys

import typer

from epic_kit.cli import bench, data, scoring, training
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import console, log

app = typer.Typer(
    help="Predict valence and arousal from body signals on the EPiC 2023 benchmark. Start with `epic demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (training, scoring, data, bench):
    app.add_typer(commands.app)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


def main() -> None:
    log.addHandler(_ConsoleHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="epic")
    except (EpicError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
