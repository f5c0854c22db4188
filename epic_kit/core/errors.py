"""The one exception that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class EpicError(Exception):
    """A fault that the user can fix. The commands print its message, without a traceback, and exit with 1."""


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Report an exception in a user's own code as a fault that they can fix."""
    try:
        yield
    except (EpicError, MemoryError):
        raise
    except Exception as error:
        raise EpicError(f"{what} failed: {type(error).__name__}: {error}") from error
