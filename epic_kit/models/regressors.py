"""scikit-learn regressors as learners. They read each window's summary features, and are stored with skops."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skops.io
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from epic_kit.core.clips import Clip
from epic_kit.core.errors import EpicError, blamed
from epic_kit.core.files import atomic
from epic_kit.core.settings import Settings
from epic_kit.io.store import damaged
from epic_kit.models.learners import Member, needs_model
from epic_kit.models.windows import summary_features

# What the built-in regressors hold beyond the types that skops trusts by itself. They are data, and name no code.
PLAIN_TYPES = {"sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"}
LIBRARIES = {"sklearn", "numpy", "scipy", "collections"}  # trusted beside a model's own, once the user has named it


class Regressor:
    def __init__(self, name: str, prototype: Any, settings: Settings) -> None:
        """`prototype` is None for a user's own regressor that was not given again."""
        self._name, self._prototype, self._settings = name, prototype, settings
        self._fitted: dict[Path, list[Any]] = {}  # one regressor for all outputs, or one for each

    def fit(self, members: Sequence[Member]) -> None:
        for member in (member for member in members if not member.path.exists()):
            examples = member.examples()
            features = summary_features(examples.clips, self._settings)
            with blamed(f"The model {self._name}"):
                together = examples.targets.shape[1] > 1 and _fits_many_outputs(self._prototype)
                targets = [examples.targets] if together else list(examples.targets.T)
                self._fitted[member.path] = fitted = [self._copy(member.seed) for _ in targets]
                for regressor, own in zip(fitted, targets, strict=True):
                    regressor.fit(features, own.astype(float))
                content = skops.io.dumps(fitted)
            with atomic(member.path) as scratch:
                scratch.write_bytes(content)

    def predict(self, paths: Sequence[Path], wanted: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
        outputs, features = [], {}
        for path, clips in zip(paths, wanted, strict=True):
            fitted = self._fitted.get(path) or self._load(path)
            if id(clips) not in features:
                features = {id(clips): summary_features(clips, self._settings)}
            with blamed(f"The model {self._name}"):
                outputs.append(np.column_stack([regressor.predict(features[id(clips)]) for regressor in fitted]))
        return outputs

    def _copy(self, seed: int) -> Any:
        """Unfitted, and with the member's seed wherever the user has left the seed open."""
        regressor = clone(self._prototype, safe=False)
        parameters = regressor.get_params() if hasattr(regressor, "get_params") else {}
        if seeds := {
            key: seed % 2**31 for key, value in parameters.items() if key.endswith("random_state") and value is None
        }:
            regressor.set_params(**seeds)
        return regressor

    def _load(self, path: Path) -> list[Any]:
        if not path.is_file():
            raise EpicError(f"{path} is missing. `epic train` with the run's settings makes it again.")
        try:
            types = skops.io.get_untrusted_types(file=path)
            packages = set() if self._prototype is None else LIBRARIES | self._own_packages()
            if any(name not in PLAIN_TYPES and name.partition(".")[0] not in packages for name in types):
                raise needs_model(self._name)
            with blamed(f"Loading {path}"):
                return skops.io.load(path, trusted=types)
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise damaged(path, str(error)) from None

    def _own_packages(self) -> set[str]:
        return {name.partition(".")[0] for name in skops.io.get_untrusted_types(data=skops.io.dumps(self._prototype))}


def _fits_many_outputs(regressor: Any) -> bool:
    """A pipeline reports what its last step can do, whatever the steps before it can."""
    knows = hasattr(regressor, "__sklearn_tags__") and not isinstance(regressor, Pipeline)
    return knows and get_tags(regressor).target_tags.multi_output
