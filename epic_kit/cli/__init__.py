"""The `epic` command. Its modules parse and print; they import the library inside each command, so help is quick."""

import atexit
import gc
import logging
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from epic_kit.cli import bench, data, recordings, reporting, scoring, training
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import console, log


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Refuse a repeated option that takes one value, since the parser would silently keep the last."""
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            lenient = command.context_class(command, parent=ctx, info_name=name, resilient_parsing=True)
            *_, given = command.make_parser(lenient).parse_args(list(rest))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                    raise typer.BadParameter(f"it is given {count} times, but takes one value.", lenient, option)
        return name, command, rest


app = typer.Typer(
    cls=_Commands,
    help="Predict valence and arousal from body signals on the EPiC 2023 benchmark. Start with `epic demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (training, reporting, scoring, data, recordings, bench):
    app.add_typer(commands.app)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


def main() -> None:
    atexit.register(gc.freeze)  # or Python ends by searching all that SciPy and PyTorch have imported for garbage
    log.addHandler(_ConsoleHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="epic")
    except (EpicError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
