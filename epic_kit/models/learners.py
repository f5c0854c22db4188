"""Learners: the models that read one person's physiology. The built-in ones, and those that users bring."""

import inspect
import pkgutil
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

import numpy as np

from epic_kit.core.clips import Clip
from epic_kit.core.constants import BackendName, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.settings import Settings
from epic_kit.io import store

TRANSFORMER, TRANSFORMER_RECIPE = "transformer", "the multi-scale Transformer"
WIDE = 256  # a Transformer of this width keeps all cores busy by itself, so its tasks go one by one
Kind = Literal["transformer", "module", "regressor"]


# Each one's class and arguments. They are named and not imported, since a run that uses none should not wait for them.
BUILT_IN: dict[str, tuple[str, dict[str, Any]]] = {
    "ridge": ("sklearn.linear_model:Ridge", {"alpha": 2000}),
    "trees": (
        "sklearn.ensemble:ExtraTreesRegressor",
        {"n_estimators": 30, "min_samples_leaf": 15, "max_features": 0.3},
    ),
    "boosting": (
        "sklearn.ensemble:HistGradientBoostingRegressor",
        {"max_iter": 30, "max_depth": 3, "min_samples_leaf": 50, "max_features": 0.3, "max_bins": 31},
    ),
    "lstm": ("epic_kit.models.modules:Lstm", {"width": 32, "steps": 16}),
}
PLAIN = "ridge", "trees"  # stored as arrays, like the networks


@dataclass(frozen=True)
class Examples:
    """What a member learns from: each trial gives about as many labels, since each counts the same in the metric."""

    clips: list[Clip]
    targets: np.ndarray  # [labels of all the clips, outputs]


@dataclass(frozen=True)
class Member:
    """One copy of a learner, to be trained on one split of one task."""

    name: str
    seed: int
    path: Path
    examples: Callable[[], Examples]


class Model(Protocol):
    """The seam between the toolkit and a kind of learner."""

    def fit(self, members: Sequence[Member]) -> None:
        """Train the members that are not at their `path` yet, and save them there."""

    def predict(self, paths: Sequence[Path], wanted: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
        """Each saved member's outputs [labels, outputs] on its own clips."""


@dataclass(frozen=True)
class Compute:
    """Where and how networks run. None of it decides a prediction, beyond rounding."""

    device: Device = "auto"
    backend: BackendName = "auto"
    members_at_once: int | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for what, chosen, known in (("device", self.device, Device), ("back end", self.backend, BackendName)):
            if chosen not in get_args(known):
                raise EpicError(f"The {what} must be one of {', '.join(get_args(known))}, not {chosen!r}.")
        if self.members_at_once is not None and not (
            isinstance(self.members_at_once, int) and self.members_at_once > 0
        ):
            raise EpicError(f"members_at_once must be a whole number, 1 or more, not {self.members_at_once!r}.")


@dataclass(frozen=True)
class Learner:
    """A learner as a run records it."""

    name: str
    kind: Kind
    recipe: str  # tells it from others of its name; it is only ever compared and shown
    built_in: str  # the name that it has here; empty for a user's own
    settings: Settings
    own: Any = field(default=None, compare=False)  # a user's object or FILE.py:OBJECT, which a run never stores

    @property
    def wide(self) -> bool:
        return self.kind == "transformer" and self.settings.width >= WIDE

    @property
    def outputs_per_target(self) -> int:
        """The rating itself and, with anchors, its residual from the anchor."""
        return 2 if self.settings.anchor else 1

    def path(self, folder: Path, member: int) -> Path:
        prefix = "" if self.name == TRANSFORMER else f"{self.name}_"
        suffix = "skops" if self.kind == "regressor" and self.built_in not in PLAIN else "safetensors"
        return folder / f"{prefix}member_{member}.{suffix}"

    def model(self, targets: int, compute: Compute) -> Model:
        outputs = targets * self.outputs_per_target
        if self.kind == "transformer":
            from epic_kit.models.neural import Transformer

            return Transformer(self.settings, outputs, compute)
        if self.built_in in PLAIN:
            from epic_kit.models.plain import Plain

            return Plain(partial(_built_in, self.built_in), self.settings)
        from epic_kit.models.own import resolve

        prototype = resolve(self.own)
        if self.built_in in BUILT_IN:
            prototype = _built_in(self.built_in) if self.kind == "regressor" else partial(_built_in, self.built_in)
        if self.kind == "regressor":
            from epic_kit.models.regressors import Regressor

            return Regressor(self.name, prototype, self.settings, given=self.own is not None)
        if prototype is None:
            raise needs_model(self.name)
        from epic_kit.models.modules import Module

        return Module(self.name, prototype, self.settings, outputs, compute)


def _built_in(name: str, *sizes: int) -> Any:
    path, arguments = BUILT_IN[name]
    return pkgutil.resolve_name(path)(*sizes, **arguments)


def needs_model(name: str) -> EpicError:
    return EpicError(
        f"The run's model {name} is made of code that is not epic-kit's, and opening a run never runs code that it "
        "names. Give the model again, with --model FILE.py:OBJECT or model=."
    )


def require_finite(outputs: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise EpicError(f"The model {name} predicts {outputs[~np.isfinite(outputs)][0]}, though its inputs are finite.")
    return outputs


def verify_member(path: Path) -> None:
    """Name a stored member that is missing or damaged."""
    if path.suffix != ".skops" or not path.exists():
        store.load(path)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            for name in {"schema.json", *archive.namelist()}:
                archive.read(name)  # which compares its checksum
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError) as error:
        raise store.damaged(path, str(error)) from None


def choose_learners(model: Any, settings: Settings) -> list[Learner]:
    """The learners for `model`: a name, FILE.py:OBJECT, an object, or a list of them. None means `settings.model`."""
    choices = settings.model if model is None else model if isinstance(model, list | tuple) else [model]
    if not choices:
        raise EpicError("Name at least one model.")
    learners: list[Learner] = []
    for choice in choices:
        learner = _learner(str(choice) if isinstance(choice, Path) else choice, settings)
        if learner.built_in and learner in learners:
            raise EpicError(f"The model {learner.name} is named twice.")
        taken = [other.name for other in learners] + [TRANSFORMER] * (learner.kind != "transformer")
        learners.append(replace(learner, name=free_name(learner.name, taken)))
    named = settings.model_copy(update={"model": tuple(learner.name for learner in learners)})
    return [replace(learner, settings=named) for learner in learners]


def free_name(name: str, taken: Sequence[str]) -> str:
    """`name`, or `name_2` and so on, such that no file system takes it for one of the others."""
    names = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(each for each in names if each.casefold() not in map(str.casefold, taken))


def _learner(choice: Any, settings: Settings) -> Learner:
    if isinstance(choice, str) and ":" not in choice:
        if choice == TRANSFORMER:
            return Learner(choice, "transformer", TRANSFORMER_RECIPE, choice, settings)
        if choice not in BUILT_IN:
            raise EpicError(
                f"Unknown model {choice!r}; choose from {', '.join([TRANSFORMER, *BUILT_IN])}, or give your own as "
                "FILE.py:OBJECT. For several, repeat --model."
            )
        name, arguments = BUILT_IN[choice]
        recipe = f"{name.partition(':')[2]}({', '.join(f'{key}={value}' for key, value in arguments.items())})"
        return Learner(choice, "regressor" if name.startswith("sklearn") else "module", recipe, choice, settings)
    from epic_kit.models.own import recipe_of, resolve

    if isinstance(choice, str):
        file, _, name = choice.rpartition(":")
        choice = f"{Path(file).absolute()}:{name}"
    else:
        name = getattr(getattr(choice, "func", choice), "__name__", type(choice).__name__)
    prototype = resolve(choice)
    return Learner(
        re.sub(r"\W", "", name) or "model", _kind(prototype, name), recipe_of(prototype), "", settings, choice
    )


def _kind(prototype: Any, name: str) -> Kind:
    if inspect.isclass(prototype) and hasattr(prototype, "state_dict"):
        return "module"
    # An estimator that wraps another may show its `predict` only once it is fitted.
    if hasattr(prototype, "fit") and (hasattr(prototype, "predict") or hasattr(type(prototype), "predict")):
        return "regressor"
    if not callable(prototype) or hasattr(prototype, "state_dict"):
        raise EpicError(
            f"The model {name} must be a scikit-learn regressor, or a class or function that makes an nn.Module from "
            "(inputs, outputs). For a network, give the class and not an instance: each member needs one of its own."
        )
    return "module"
