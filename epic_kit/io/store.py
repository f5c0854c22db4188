"""Arrays and facts in a safetensors file that appears whole and is verified when read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError, safe_open

from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic

Arrays = dict[str, np.ndarray]


def save(path: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(facts)
    with atomic(path) as scratch:  # `save_file` would leave the file readable by its owner alone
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
