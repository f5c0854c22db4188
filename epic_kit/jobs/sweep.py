"""`sweep`: a run for every combination of some settings, or without each sensor, and the table that compares them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from epic_kit.core.constants import DEFAULT_SWEEP, BackendName, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.progress import log
from epic_kit.core.settings import resolve_settings
from epic_kit.evaluation.run import ANOTHER_FOLDER
from epic_kit.jobs.data import Data, Selection
from epic_kit.jobs.training import train_runs
from epic_kit.models.learners import Compute, Learner, choose_learners
from epic_kit.reporting.comparison import RunComparison
from epic_kit.reporting.runs import open_runs
from epic_kit.signals.extractor import Extractor
from epic_kit.study.holdout import Holdout

if TYPE_CHECKING:
    import pandas as pd

MOST_VARIANTS = 200  # each holds a lock open, and some systems allow a process 256 files
LONGEST_NAME = 100
LISTS = "model", "channels", "spans_s"  # settings with several values, which a grid's text joins with +


@dataclass(frozen=True)
class Sweep:
    runs: list[Path]  # in the table's order
    comparison: RunComparison

    @property
    def table(self) -> "pd.DataFrame":
        """What `compare_runs` gives for the runs."""
        return self.comparison.frame()


@dataclass(frozen=True)
class _Variant:
    labels: tuple[str, ...]  # as in "width=32"
    learners: list[Learner]


def sweep(
    data: Data,
    run_dir: Path | str = DEFAULT_SWEEP,
    *,
    grid: Mapping[str, Any] | None = None,
    without_each_channel: bool = False,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    model: Any = None,
    extractors: Sequence[Extractor] = (),
    scenario: int | None = None,
    fold: int | None = None,
    holdout: Holdout | None = None,
    folds: int | str | None = None,
    members_at_once: int | None = None,
    device: Device = "auto",
    backend: BackendName = "auto",
    tensorboard: bool = False,
) -> Sweep:
    """Train one ordinary run under `run_dir` for each variant, and compare them in validation with the first.

    `grid` gives the values of some settings, as in {"width": [32, 64], "model": ["trees", Ridge()]}; they replace what
    the other arguments say. `without_each_channel` adds to each combination a run without each of its sensors. The
    other arguments are those of `train`.
    """
    folder, axes = Path(run_dir), _axes(grid or {})
    if not axes and not without_each_channel:
        raise EpicError("There is nothing to vary. Give --grid KEY=A,B or --without-each-channel, or use `epic train`.")
    if (folder / "run.json").exists() or folder.is_file():
        raise EpicError(f"{folder} is a run or a file, and a sweep needs a folder to put its runs in. {ANOTHER_FOLDER}")
    _require_few(math.prod(map(len, axes.values())))
    variants = [
        _variant(dict(zip(axes, values, strict=True)), model, preset, Path(config) if config else None, settings or {})
        for values in product(*axes.values())
    ]
    selection = Selection.of(data, scenario, fold, holdout, folds, extractors)
    if without_each_channel:
        variants = _without_each_channel(variants, selection)
    runs = {folder / name: variant.learners for name, variant in zip(_names(variants), variants, strict=True)}
    compute = Compute(device, backend, members_at_once, tensorboard)
    table = train_runs(selection, runs, compute, lambda tasks: RunComparison.of(open_runs(list(runs), tasks=tasks)))
    return Sweep(list(runs), table)


def _axes(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each key's values. Text lists them as on the command line."""
    if not isinstance(grid, Mapping):
        raise EpicError('The grid maps each setting to its values, as in {"width": [32, 64]}.')
    if "split_seed" in grid:
        raise EpicError("A sweep compares its runs on the same splits, so it cannot vary split_seed. Vary seed.")
    axes = {}
    for key, given in grid.items():
        if isinstance(given, str):
            given = [part.strip() for part in given.split(",")]
        values = list(given) if isinstance(given, Iterable) and not hasattr(given, "fit") else [given]
        if not values or any(value is None or (isinstance(value, str) and not value) for value in values):
            raise EpicError(f"The grid lacks a value for {key}. List them as in width=32,64.")
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        axes[key] = [value.split("+") if key in LISTS and isinstance(value, str) else value for value in values]
    return axes


def _variant(
    chosen: dict[str, Any], model: Any, preset: str | None, config: Path | None, settings: Mapping[str, Any]
) -> _Variant:
    own = {key: value for key, value in chosen.items() if key != "model"}
    try:
        resolved = resolve_settings(chosen.get("preset", preset), config, dict(settings) | own)
        learners = choose_learners(chosen.get("model", model), resolved)
    except EpicError as error:
        told = ", ".join(f"{key}={_text(value)}" for key, value in chosen.items())
        raise EpicError(f"{error} Nothing was trained." + (f" The variant is {told}." if told else "")) from error
    return _Variant(tuple(f"{key}={_text(getattr(learners[0].settings, key))}" for key in chosen), learners)


def _without_each_channel(variants: Sequence[_Variant], selection: Selection) -> list[_Variant]:
    """Each variant as it is, and then with the settings that --channels would give it."""
    unchosen = [settings for variant in variants if not (settings := variant.learners[0].settings).channels]
    found = (selection.sensors() or selection.load(unchosen[0]).sensors) if unchosen else ()  # loading tells a fault
    needed = {sensor: extractor.name for extractor in selection.extractors for sensor in extractor.sensors}
    for sensor in needed.keys() & found:
        log.warning("No run goes without %s, since the extractor %s needs it.", sensor, needed[sensor])
    extended = []
    for variant in variants:
        settings = variant.learners[0].settings
        if len(sensors := settings.channels or found) < 2:
            raise EpicError(f"--without-each-channel needs two sensors or more, not {', '.join(sensors) or 'none'}.")
        extended.append(replace(variant, labels=variant.labels or ("all_channels",)))
        for sensor in (sensor for sensor in sensors if sensor not in needed):
            fewer = settings.model_copy(update={"channels": tuple(name for name in sensors if name != sensor)})
            learners = [replace(learner, settings=fewer) for learner in variant.learners]
            extended.append(_Variant((*variant.labels, f"without_{sensor}"), learners))
    _require_few(len(extended))
    return extended


def _names(variants: Sequence[_Variant]) -> list[str]:
    """Folder names that every shell and file system takes. A hash tells apart those that would look the same."""
    names = [re.sub(r"[^\w=+.-]", "_", "_".join(variant.labels), flags=re.ASCII) for variant in variants]
    counts = Counter(name.casefold() for name in names)
    for place, (name, variant) in enumerate(zip(names, variants, strict=True)):
        if counts[name.casefold()] > 1 or len(name) > LONGEST_NAME:
            identity = repr((variant.labels, [learner.recipe for learner in variant.learners]))
            names[place] = f"{name[:LONGEST_NAME]}_{digest(identity.encode())[:6]}"
        if names[place] in names[:place]:
            raise EpicError(f"The grid has {', '.join(variant.labels)} twice.")
    return names


def _require_few(count: int) -> None:
    if count > MOST_VARIANTS:
        raise EpicError(
            f"That is {count} variants, and a sweep takes at most {MOST_VARIANTS}. Divide it, or search with Optuna."
        )


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0")
