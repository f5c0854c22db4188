"""The formats that devices write. Each module's `read(path, pick, advance)` gives the signals that `pick` chooses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from epic_kit.core.errors import EpicError
from epic_kit.core.series import Signal
from epic_kit.io.header import FileFault
from epic_kit.io.names import Label, label_of

Pick = Callable[[Sequence[Label]], dict[str, int]]  # from a file's channels to the place of each one to read
Signals = dict[str, list[Signal]]

_LEADS = {"i", "iii", "avr", "avl", "avf", "v", "mcl", "mcl1", "mli", "mliii", *(f"v{n}" for n in range(1, 7))}


def channel(name: str, unit: str) -> Label:
    """A device's channel. An ECG may go by its lead alone, and lead II, which shows beats best, is preferred."""
    if (lead := name.strip().lower()) in ("ii", "mlii"):
        return Label(name, "ecg", unit)
    return Label(name, "ecg lead", unit) if lead in _LEADS and unit.endswith("V") else label_of(name, unit)


@contextmanager
def library(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a format's library raises into a fault of the file."""
    try:
        yield
    except (EpicError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        cause = f"reading {kind} needs the package {error.name}. Install it with: pip install 'epic-kit[devices]'"
        raise FileFault(str(path), None, cause) from None
    except FileNotFoundError as error:
        raise FileFault(str(path), None, f"{error.filename or error} is missing.") from None
    except Exception as error:
        cause = f"cannot be read as {kind}, so it is damaged or of another format ({str(error)[:200]!r})."
        raise FileFault(str(path), None, cause) from None
