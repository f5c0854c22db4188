"""The cache on disk: what was made of files, in packs of many entries, and a memory of the files' hashes."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.core.files import cache_root, digest, file_digest
from epic_kit.io import store

FORMAT = 4  # raise it when a file would be parsed differently, or an entry stored differently
SETTLED_NS = 2_000_000_000  # the coarsest file system clock; a younger file could change again unseen
MAPPED = "mapped"  # an array of this name stays on disk

Stamp = list[int]  # size, inode, modification time and change time


@dataclass(frozen=True)
class Entry:
    facts: dict[str, Any]
    arrays: dict[str, Any]  # at least one; from the cache, the one named MAPPED is a `store.Mapped`
    also: dict[str, "Entry"] = field(default_factory=dict)  # by shelf, what the same reading gave for other shelves


def save_pack(shelf: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Store entries in one file, since thousands of small files cost more to write than to compute.

    Returns them as `load_pack` would. `shelf` is the folder of one way of reading.
    """
    path = _folder(shelf) / f"{digest(' '.join(entries).encode())}.safetensors"
    arrays = {
        f"{key}/{name}": np.ascontiguousarray(array)
        for key, entry in entries.items()
        for name, array in entry.arrays.items()
    }
    facts = {key: entry.facts for key, entry in entries.items()}
    _save(path, arrays, facts)
    return _entries(path, arrays, json.loads(json.dumps(facts)))


def packs(shelf: str) -> dict[str, Path]:
    """The pack of each key on a shelf."""
    paths = sorted(_folder(shelf).glob("*.safetensors"))
    return {name.partition("/")[0]: path for path in paths for name in store.names(path)}


def load_pack(path: Path) -> dict[str, Entry]:
    """The pack's entries. One that is damaged has none, and is removed."""
    try:
        return _entries(path, *store.load(path))
    except (EpicError, OSError):
        with suppress(OSError):
            path.unlink()
        return {}


def _entries(path: Path, arrays: store.Arrays, facts: Mapping[str, Any]) -> dict[str, Entry]:
    entries = {key: Entry(own, {}) for key, own in facts.items()}
    places = store.mapped(path) if any(name.endswith(f"/{MAPPED}") for name in arrays) else {}
    for name, array in arrays.items():
        key, _, short = name.partition("/")
        entries[key].arrays[short] = places[name] if short == MAPPED else array
    return entries


def _folder(shelf: str) -> Path:
    return cache_root() / f"v{FORMAT}" / shelf


def _save(path: Path, arrays: store.Arrays, facts: Mapping[str, Any]) -> None:
    try:
        store.save(path, arrays, facts, durable=False)
    except OSError as error:
        cause = error.strerror or error
        raise EpicError(f"Cannot write to the cache in {path.parent}: {cause}. EPIC_CACHE can move it.") from None


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


class KnownDigests:
    """The hashes of files seen before, so that an unchanged file is not read again.

    A file is unchanged while its stamp is; no program can set the change time. Windows does not report that, so there
    every file is hashed.
    """

    def __init__(self) -> None:
        self._known: dict[str, dict[str, Any]] = {}  # by folder and file name: the hash and the stamp
        self._changed: set[str] = set()

    def look(self, path: Path, stamp: Stamp) -> str:
        folder, name = os.path.split(path)
        if folder not in self._known:
            self._known[folder] = {}
            with suppress(EpicError, OSError):
                self._known[folder] = store.load(self._index(folder))[1]
        known = self._known[folder]
        if name in known and known[name][1:] == stamp:
            return known[name][0]
        settled = time.time_ns() - stamp[-1] > SETTLED_NS
        found = file_digest(path)
        if settled and os.name != "nt":
            known[name] = [found, *stamp]
            self._changed.add(folder)
        return found

    def save(self) -> None:
        while self._changed:
            folder = self._changed.pop()
            _save(self._index(folder), {}, self._known[folder])

    @staticmethod
    def _index(folder: str) -> Path:
        return _folder("hashes") / f"{digest(os.fsencode(Path(folder).resolve()))}.safetensors"
