"""Writing files and folders: whole or not at all, and never over what the user would miss."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from epic_kit.core.errors import EpicError

PARTIAL_SUFFIX = ".partial"
STAGING = ".epic-staging"
HASH = xxhash.xxh3_128
BLOCK_BYTES = 1 << 18


def digest(content: bytes) -> str:
    return HASH(content).hexdigest()


def file_digest(path: Path) -> str:
    """`digest` of the file's content, which is never in memory as a whole."""
    found = HASH()
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_BYTES):
            found.update(block)
    return found.hexdigest()


def cache_root() -> Path:
    root = os.environ.get("EPIC_CACHE")
    return Path(root).expanduser().absolute() if root else platformdirs.user_cache_path("epic-kit")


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


def require_writable(path: Path | str, inputs: Iterable[Path | str] = (), force: bool = False) -> None:
    """The rule for every output. Call it before long work, so that the refusal comes at once.

    An output never replaces one of `inputs`, which are files, or folders that stand for the files in them. It replaces
    another file only with `force`, or if that is empty, or is still exactly what `output` wrote there.
    """
    path, sources = Path(path), [Path(source) for source in inputs]
    if not path.exists():
        if not (parent := next(each for each in path.absolute().parents if each.exists())).is_dir():
            raise EpicError(f"Cannot write {path}: {parent} is not a folder.")
        return
    if not path.is_file():
        raise EpicError(f"{path} is {'a folder' if path.is_dir() else 'not a plain file'}; name the file to write.")
    ours = _is_ours(path)
    if not ours:  # an earlier output in a folder of inputs is not one of them
        sources += [file for source in sources if source.is_dir() for file in source.rglob("*")]
    if any(source.exists() and path.samefile(source) for source in sources):
        raise EpicError(f"{path} is an input of this command, and is never replaced. Name another file to write.")
    if not (ours or force or path.stat().st_size == 0):
        raise EpicError(
            f"{path} exists, and epic-kit did not write it or it has changed since. Name another file to write, or "
            "replace it with --force."
        )


@contextmanager
def output(path: Path | str, inputs: Iterable[Path | str] = (), force: bool = False) -> Iterator[Path]:
    """`atomic` for a file that the user named: it obeys `require_writable`, and remembers what it wrote."""
    require_writable(path, inputs, force)
    target = Path(path).resolve()  # through a link, not in place of it
    try:
        with atomic(target) as scratch:
            yield scratch
            written = file_digest(scratch)
    except OSError as error:
        raise EpicError(f"Cannot write {path}: {error.strerror or error}.") from error
    with suppress(OSError), atomic(_receipt(target), durable=False) as scratch:  # without it, the file is only safer
        scratch.write_text(written)


def _receipt(path: Path) -> Path:
    """Where the hash of the last output at `path` is kept."""
    return cache_root() / "outputs" / digest(os.fsencode(path.resolve()))


def _is_ours(path: Path) -> bool:
    try:
        return _receipt(path).read_bytes() == file_digest(path).encode()
    except OSError:
        return False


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
