"""The built-in ridge and trees. scikit-learn fits them, and they are stored and asked as plain arrays.

Importing skops takes seconds, since it imports all of scikit-learn and PyTorch, and so does loading a run's forests.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from epic_kit.core.clips import Clip
from epic_kit.core.errors import blamed
from epic_kit.core.settings import Settings
from epic_kit.io import store
from epic_kit.models.learners import Member
from epic_kit.models.windows import summary_features

ROWS_AT_ONCE = 1024  # that go down the trees together, and stay in the CPU's cache


class Plain:
    def __init__(self, make: Callable[[], Any], settings: Settings) -> None:
        self._make, self._settings = make, settings

    def fit(self, members: Sequence[Member]) -> None:
        regressor = self._make()
        with threadpool_limits(1):  # for the libraries that have only now been imported
            for member in (member for member in members if not member.path.exists()):
                examples = member.examples()
                targets = examples.targets.astype(float)
                regressor.set_params(random_state=member.seed % 2**31)
                regressor.fit(
                    summary_features(examples.clips, self._settings), targets if targets.shape[1] > 1 else targets[:, 0]
                )
                store.save(member.path, as_arrays(regressor), {"seed": member.seed})

    def predict(self, paths: Sequence[Path], wanted: Sequence[Sequence[Clip]]) -> list[np.ndarray]:
        distinct = {id(clips): clips for clips in wanted}
        features = {key: summary_features(clips, self._settings) for key, clips in distinct.items()}
        outputs = []
        for path, clips in zip(paths, wanted, strict=True):
            with blamed(f"Using {path}"):
                outputs.append(outputs_from(store.load(path)[0], features[id(clips)]))
        return outputs


def as_arrays(regressor: Any) -> store.Arrays:
    """A linear model's weights, or a forest's nodes laid end to end. A leaf leads to itself."""
    if hasattr(regressor, "coef_"):
        return {"weights": np.atleast_2d(regressor.coef_).T, "bias": np.atleast_1d(regressor.intercept_)}
    trees = [each.tree_ for each in regressor.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
    own = [np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs) for pairs in children]
    return {
        "roots": roots,
        "depth": np.array([max(tree.max_depth for tree in trees)], np.uint16),
        "children": np.concatenate([pairs + root for pairs, root in zip(own, roots, strict=True)], dtype=np.int32),
        "feature": np.concatenate([tree.feature.clip(0) for tree in trees], dtype=np.int32),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "value": np.concatenate([tree.value[..., 0] for tree in trees], dtype=np.float32),
    }


def outputs_from(arrays: store.Arrays, features: np.ndarray) -> np.ndarray:
    """[rows, outputs], as the regressor's own `predict` gives them."""
    if "weights" in arrays:
        return features @ arrays["weights"] + arrays["bias"]
    children, feature = (arrays[name].astype(np.intp).ravel() for name in ("children", "feature"))
    outputs = []
    for first in range(0, len(features), ROWS_AT_ONCE):
        rows = features[first : first + ROWS_AT_ONCE].astype(np.float32)  # as the trees were fitted
        starts = np.arange(len(rows)) * rows.shape[1]
        nodes = np.repeat(arrays["roots"][:, None], len(rows), axis=1)  # [trees, rows]
        for _ in range(arrays["depth"][0]):
            right = rows.take(starts + feature.take(nodes)) > arrays["threshold"].take(nodes)
            nodes = children.take(2 * nodes + right)
        outputs.append(arrays["value"].take(nodes, axis=0).mean(0, dtype=float))
    return np.concatenate(outputs)
