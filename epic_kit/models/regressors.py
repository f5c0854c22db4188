"""scikit-learn regressors as learners. They read each window's summary features, and are stored with skops."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import skops.io
from sklearn.base import clone
from sklearn.utils import get_tags
from skops.io.exceptions import UntrustedTypesFoundException

from epic_kit.core.clips import Clip
from epic_kit.core.errors import EpicError, blamed
from epic_kit.core.files import atomic
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings
from epic_kit.models.learners import Member, needs_model, require_finite, verify_member
from epic_kit.models.own import own_code, seeded
from epic_kit.models.windows import summary_features

# What forests and boosting hold beyond the types that skops trusts by itself. They are data, and name no code.
PLAIN_TYPES = {"sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"}
LIBRARIES = {"sklearn", "scipy", "collections"}  # in which fitting makes objects that an unfitted model lacks
OWN_MODULE = "epic_own_code"  # where a stored regressor says that the user's classes and functions are
TRIED_ROWS = 16


class Regressor:
    def __init__(self, name: str, prototype: Any, settings: Settings, given: bool) -> None:
        """`given` says that the user gave the `prototype` just now. It is None for their own that was not."""
        self._name, self._prototype, self._settings, self._given = name, prototype, settings, given
        self._blame = f"The model {name}"
        self._fitted: dict[Path, list[Any]] = {}  # one regressor for all outputs, or one for each
        self._trusted: set[str] = set()

    def fit(self, members: Sequence[Member]) -> None:
        for member in (member for member in members if not self._resumed(member.path)):
            examples = member.examples()
            features, targets = summary_features(examples.clips, self._settings), examples.targets.astype(float)
            with blamed(self._blame), seeded(member.seed):
                columns = [targets] if _takes_a_matrix(self._prototype, targets.shape[1]) else [*targets.T]
                fitted = [self._copy(member.seed) for _ in columns]
                for regressor, own in zip(fitted, columns, strict=True):
                    regressor.fit(features.copy(), own.copy())
            if self._given:  # a mistake should show before the run's folder is bound to this model
                self._outputs(fitted, features[:: -(-len(features) // TRIED_ROWS)], targets.shape[1])
            self._fitted[member.path], content = fitted, self._dumps(fitted)
            with atomic(member.path) as scratch:
                scratch.write_bytes(content)

    def predict(self, paths: Sequence[Path], wanted: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
        outputs, features = [], {}
        for path, clips in zip(paths, wanted, strict=True):
            if id(clips) not in features:
                features = {id(clips): summary_features(clips, self._settings)}
            outputs.append(self._outputs(self._fitted.get(path) or self._load(path), features[id(clips)]))
        return outputs

    def _outputs(self, fitted: list[Any], features: np.ndarray, count: int | None = None) -> np.ndarray:
        """[rows, outputs]"""
        with blamed(self._blame), seeded(self._settings.seed):
            columns = [np.asarray(regressor.predict(features.copy()), float) for regressor in fitted]
        rows = len(features)
        for found in columns:
            width = 1 if len(fitted) > 1 else count or found.size // rows
            if found.shape != (rows, width) and (found.shape, width) != ((rows,), 1):
                wanted = [rows] if width <= 1 else [rows, width]
                raise EpicError(
                    f"{self._blame} must predict the shape {wanted} from {list(features.shape)}, "
                    f"not {list(found.shape)}."
                )
        return require_finite(np.column_stack(columns), self._name)

    def _copy(self, seed: int) -> Any:
        """Unfitted, with the member's seed wherever the user has left the seed open, and on one thread.

        The other cores have tasks of their own, and threads would add up their results in any order.
        """
        regressor = clone(self._prototype, safe=False)
        parameters = regressor.get_params() if hasattr(regressor, "set_params") else {}
        changes = {key: 1 for key in parameters if key.endswith("n_jobs")}
        changes |= {key: seed % 2**31 for key, x in parameters.items() if key.endswith("random_state") and x is None}
        if changes:
            regressor.set_params(**changes)
        return regressor

    def _resumed(self, path: Path) -> bool:
        """Whether the member is there. A user's own that cannot be loaded is fitted again, to the same result."""
        if path.exists() and self._given:
            verify_member(path)
            with suppress(EpicError):
                self._fitted[path] = self._load(path)
            return path in self._fitted
        return path.exists()

    def _dumps(self, fitted: list[Any]) -> bytes:
        """A model that skops cannot store leaves the reason in its place: only predicting anew needs it."""
        try:
            with _as_own_module(self._prototype if self._given else None):
                return skops.io.dumps(fitted)
        except Exception as error:
            reason = f"{self._blame} cannot be stored without pickle ({type(error).__name__}: {error})"
            log.warning("%s, so the run will give its results but cannot predict new recordings.", reason)
            return skops.io.dumps(reason)

    def _load(self, path: Path) -> list[Any]:
        verify_member(path)
        with blamed(f"Loading {path}"), _as_own_module(self._prototype if self._given else None):
            try:
                fitted = skops.io.load(path, trusted=[*PLAIN_TYPES, *self._trusted])
            except UntrustedTypesFoundException:
                if self._prototype is None:
                    raise needs_model(self._name) from None
                for name in sorted(set(skops.io.get_untrusted_types(file=path)) - PLAIN_TYPES):
                    if not (self._given and self._belongs(name)):
                        raise EpicError(f"{path} names {name}, which is no part of the model {self._name}.") from None
                    self._trusted.add(name)
                fitted = skops.io.load(path, trusted=[*PLAIN_TYPES, *self._trusted])
        if isinstance(fitted, str):
            raise EpicError(f"{fitted}, so the run cannot predict new recordings.")
        return fitted

    def _belongs(self, name: str) -> bool:
        """Whether the given model holds this class or function, or could have made it without a further import."""
        held = skops.io.get_untrusted_types(data=skops.io.dumps(self._prototype))
        packages = {each.partition(".")[0] for each in held} - sys.stdlib_module_names - {"numpy"}
        own_modules = getattr(sys.modules[OWN_MODULE], "__origins__", ())
        module, _, last = name.rpartition(".")
        found = vars(sys.modules[module]).get(last) if module in sys.modules else None
        origin = str(getattr(found, "__module__", None))  # and not the module that has only imported it
        near = origin.partition(".")[0] in packages | LIBRARIES or origin in own_modules
        return name in held or name == "numpy.dtype" or near


@contextmanager
def _as_own_module(prototype: Any) -> Iterator[None]:
    """Let the user's classes and functions pass for members of one module, each under a name of its own.

    skops stores code by its module and name. A lambda has no name, and a notebook or a script is `__main__` to
    itself and something else to a worker or to --model.
    """
    code = own_code(prototype)
    names = [(each.__module__, each.__name__) for each in code]
    sys.modules[OWN_MODULE] = module = ModuleType(OWN_MODULE)
    vars(module)["__origins__"] = {origin for origin, _ in names}
    try:
        for place, each in enumerate(code):
            each.__module__, each.__name__ = OWN_MODULE, f"{each.__name__.strip('<>')}_{place}"
            setattr(module, each.__name__, each)
        yield
    finally:
        for each, before in zip(code, names, strict=True):
            each.__module__, each.__name__ = before
        del sys.modules[OWN_MODULE]


def _takes_a_matrix(regressor: Any, outputs: int) -> bool:
    """A pipeline's first steps may need a single output, so it gets several only if its last step insists."""
    last = regressor
    while isinstance(getattr(last, "steps", None), list | tuple):
        last = last.steps[-1][1]
    if not hasattr(last, "__sklearn_tags__"):
        return False
    tags = get_tags(last).target_tags
    return tags.multi_output and (not tags.single_output or (outputs > 1 and last is regressor))
