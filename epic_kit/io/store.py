"""Arrays and facts in a safetensors file that appears whole and is verified when read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Mapped:
    """A float32 array in a file. Each call maps it anew, so that the file is open only while the array is in use."""

    path: Path
    offset: int
    shape: tuple[int, ...]

    def __call__(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, "<f4", "c", self.offset, self.shape))


def save(path: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any], *, durable: bool = True) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(facts)
    with atomic(path, durable=durable) as scratch:  # `save_file` would leave the file readable by its owner alone
        scratch.write_bytes(
            safetensors.numpy.save(contiguous, {"facts": text, "checksum": _checksum(contiguous, text)})
        )


def load(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safe_open(path, "numpy") as file:
            arrays, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except FileNotFoundError:
        raise EpicError(f"{path} is missing. `epic train` with the run's settings makes it again.") from None
    except SafetensorError as error:
        raise damaged(path, str(error)) from None
    if metadata.get("checksum") != _checksum(arrays, metadata.get("facts", "")):
        raise damaged(path, "its checksum does not match")
    return arrays, json.loads(metadata["facts"])


def names(path: Path) -> list[str]:
    """The names of the file's arrays, without reading those; none if it is missing or damaged."""
    try:
        with safe_open(path, "numpy") as file:
            return list(file.keys())
    except (OSError, SafetensorError):
        return []


def mapped(path: Path) -> dict[str, Mapped]:
    """Where the float32 arrays lie in a file that `load` has verified. safetensors itself only gives copies."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return {
            name: Mapped(path, file.tell() + about["data_offsets"][0], tuple(about["shape"]))
            for name, about in header.items()
            if about.get("dtype") == "F32"
        }


def damaged(path: Path, cause: str) -> EpicError:
    return EpicError(
        f"{path} is damaged ({cause}). Delete it, and `epic train` with the run's settings makes it again."
    )


def _checksum(arrays: Arrays, text: str) -> str:
    checksum = xxhash.xxh3_128(text.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name}{array.dtype}{array.shape}".encode())
        checksum.update(array.data)
    return checksum.hexdigest()
