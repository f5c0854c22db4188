"""Writing files that appear whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from epic_kit.core.errors import EpicError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds.

    `durable` flushes it to disk first. Files that are verified on reading and can be rebuilt do without.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def require_replaceable(path: Path, start: bytes, what: str) -> None:
    """Refuse to write over anything but an empty file or an earlier `what`, known by the pattern of its `start`."""
    if path.exists():
        with path.open("rb") as file:
            if (head := file.read(200)) and not re.match(start, head):
                raise EpicError(f"{path} exists and is not an earlier {what}. Name another place with --out.")
