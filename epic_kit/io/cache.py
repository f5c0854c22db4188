"""The cache on disk: entries that appear whole and are verified on every reading, and a memory of files' hashes."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash

from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic

FORMAT = 1  # raise it when a file would be parsed differently, or an entry stored differently
HASH = xxhash.xxh3_128
ALIGNMENT = 64
CHECKSUM_BYTES = 16
SETTLED_NS = 2_000_000_000  # the coarsest file system clock; a younger file could change again unseen


@dataclass(frozen=True)
class Mapped:
    """An array in a cache file. Each call maps it anew, so that a file is open only while its array is in use."""

    path: Path
    dtype: str
    offset: int
    shape: tuple[int, ...]

    def __call__(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, self.dtype, "c", self.offset, self.shape))


@dataclass(frozen=True)
class Entry:
    facts: dict[str, Any]
    values: Any  # an array, or a `Mapped`


def digest(content: bytes) -> str:
    return HASH(content).hexdigest()


def cache_folder() -> Path:
    root = os.environ.get("EPIC_CACHE")
    return (Path(root).expanduser().absolute() if root else platformdirs.user_cache_path("epic-kit")) / f"v{FORMAT}"


def store(path: Path, facts: dict[str, Any], values: np.ndarray) -> None:
    """Write a line of JSON, the array, and a checksum of both and of the entry's name."""
    values = np.ascontiguousarray(values)
    head = json.dumps({"facts": facts, "dtype": values.dtype.str, "shape": values.shape}).encode()
    head += b" " * (-(len(head) + 1) % ALIGNMENT) + b"\n"
    try:
        with atomic(path, durable=False) as scratch, scratch.open("wb") as file:
            file.writelines([head, values.data, _checksum(path, head, values.data)])
    except OSError as error:
        cause = error.strerror or error
        raise EpicError(f"Cannot write to the cache in {path.parent}: {cause}. EPIC_CACHE can move it.") from None


def retrieve(path: Path, *, mapped: bool = False) -> Entry | None:
    """The entry, or None if it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    body = memoryview(content)[:-CHECKSUM_BYTES]
    if _checksum(path, body) != content[-CHECKSUM_BYTES:]:
        return None
    offset = content.index(b"\n") + 1
    head = json.loads(content[:offset])
    if mapped:
        return Entry(head["facts"], Mapped(path, head["dtype"], offset, tuple(head["shape"])))
    return Entry(head["facts"], np.frombuffer(body[offset:], head["dtype"]).reshape(head["shape"]).copy())


def _checksum(path: Path, *parts: bytes | memoryview) -> bytes:
    checksum = HASH(path.name.encode())
    for part in parts:
        checksum.update(part)
    return checksum.digest()


class KnownDigests:
    """The hashes of files seen before, so that an unchanged file is not read again.

    A file is unchanged while its size, inode, modification time and change time are; no program can set the last.
    Windows does not report it, so there every file is hashed.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._indexes = {
            folder: cache_folder() / f"{digest(os.fsencode(folder.resolve()))}.index"
            for folder in {path.parent for path in paths}
        }
        self._known = {f: entry.facts if (entry := retrieve(index)) else {} for f, index in self._indexes.items()}
        self._changed: set[Path] = set()

    def look(self, path: Path) -> str:
        """The file's hash."""
        now, status = time.time_ns(), path.stat()
        stamp = [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        known = self._known[path.parent]
        if path.name in known and known[path.name][1:] == stamp:
            return known[path.name][0]
        with path.open("rb") as file:
            found = hashlib.file_digest(file, HASH).hexdigest()
        if os.name != "nt" and now - status.st_ctime_ns > SETTLED_NS:
            known[path.name] = [found, *stamp]
            self._changed.add(path.parent)
        return found

    def save(self) -> None:
        for folder in self._changed:
            store(self._indexes[folder], self._known[folder], np.zeros(0))
