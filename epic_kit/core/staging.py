"""Building a folder out of sight, so that nothing half-written looks whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from epic_kit.core.errors import EpicError

STAGING = ".epic-staging"


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden folder in `parent`, and remove it afterwards, as well as what a killed process left."""
    parent.mkdir(parents=True, exist_ok=True)
    scratch = parent / STAGING
    lock = FileLock(parent / f"{STAGING}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise EpicError(f"Another process is writing into {parent}.") from None
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def require_space(folder: Path, needed_bytes: float, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed_bytes:
        raise EpicError(
            f"Not enough free space: {what} needs {needed_bytes / 1e9:.2f} GB, and the disk has {free / 1e9:.2f} GB."
        )
