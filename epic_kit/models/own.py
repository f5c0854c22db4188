"""A user's own model: finding it in a file, telling it from others, and taking it to a worker process."""

import importlib.util
import inspect
import io
import pickle
import random
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.signals.extractor import fingerprint_of, in_library


def resolve(own: Any) -> Any:
    """The object that FILE.py:OBJECT names, or that was packed. A regressor's class gives an instance."""
    if isinstance(own, bytes):
        own = cloudpickle.loads(own)  # from `packed` in this job's main process, and never from a file
    elif isinstance(own, str):
        file, _, name = own.rpartition(":")
        if not Path(file).is_file():
            raise EpicError(f"The model's file {file} does not exist. Name a model as FILE.py:OBJECT.")
        if (own := getattr(_imported(Path(file), Path(file).read_bytes()), name, None)) is None:
            raise EpicError(f"{file} defines no {name!r}.")
    if inspect.isclass(own) and hasattr(own, "fit") and hasattr(own, "predict") and not hasattr(own, "state_dict"):
        try:
            return own()
        except TypeError as error:
            raise EpicError(f"Give an instance of {own.__name__}, which needs arguments: {error}") from error
    return own


def packed(own: Any) -> str | bytes | None:
    """As a worker needs it, or None if it cannot leave this process.

    The user's code goes along, since a worker may not find it, or may hold an earlier version.
    """
    if isinstance(own, str):
        return own
    with ExitStack() as stack, suppress(pickle.PicklingError, TypeError):
        names = {code.__module__ for code in own_code(own)} & sys.modules.keys()
        for name in names - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(own)
    return None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of NumPy and Python, which a user's code may draw on, and then give them back."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def recipe_of(prototype: Any) -> str:
    """Text that changes with the model's parameters, and with the user's code in it."""
    abridges = "N_CHAR_MAX" in inspect.signature(type(prototype).__repr__).parameters  # as scikit-learn's does
    text = prototype.__repr__(sys.maxsize) if abridges else repr(prototype)
    text = " ".join(re.sub(r" at 0x[0-9a-fA-F]+|\b(__main__|epic_model_\w+)\.", "", text).split())
    if code := own_code(prototype):
        text += f", code {fingerprint_of([code, None if in_library(type(prototype)) else prototype])[:12]}"
    return text


def own_code(prototype: Any) -> list[Any]:
    """The classes and functions in a model that belong to no installed library, in an order that does not vary."""
    found: list[Any] = []

    class Walk(pickle.Pickler):
        def persistent_id(self, thing: Any) -> str | None:
            if not (inspect.isclass(thing) or inspect.isfunction(thing)):
                return "a module" if inspect.ismodule(thing) else None
            if not in_library(thing) and thing not in found:
                found.append(thing)
            return "code"

    with suppress(pickle.PicklingError, TypeError):  # it stops at a lock or an open file
        Walk(io.BytesIO()).dump(prototype)
    return found


@cache
def _imported(file: Path, content: bytes) -> Any:
    """Run a user's file once for each `content` that it has. It can import the files beside it."""
    name = "epic_model_" + re.sub(r"\W", "_", file.stem)
    if file.suffix != ".py" or not (spec := importlib.util.spec_from_file_location(name, file)):
        raise EpicError(f"{file} is not a Python file. Name a model as FILE.py:OBJECT.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        exec(compile(content, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise EpicError(f"{file} failed as it was imported: {type(error).__name__}: {error}") from error
    return module
