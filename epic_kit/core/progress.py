"""Messages and progress. Both follow the `epic_kit` logger: silent unless it is enabled for INFO."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

log = logging.getLogger("epic_kit")
console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

PLAIN_INTERVAL_S = 15


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield `advance(amount)`. A terminal gets a bar with an ETA, a pipe an occasional plain line."""
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    started = reported = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        now = time.monotonic()
        if now - reported >= PLAIN_INTERVAL_S and 0 < done < total:
            reported = now
            log.info("%s: %.0f%%, %.0f s left", description, 100 * done / total, (now - started) * (total / done - 1))

    yield advance
