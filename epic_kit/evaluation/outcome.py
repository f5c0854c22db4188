"""A finished fold: the evidence on its validation and test files, and the weights that blend it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from epic_kit.core.series import interpolate
from epic_kit.io import store
from epic_kit.models.evidence import Evidence, Stage, Weights

Traces = dict[str, tuple[np.ndarray, np.ndarray]]  # by file name: times [k] and ratings [k, 2]


@dataclass(frozen=True)
class Outcome:
    test: Evidence
    weights: Weights
    templates: dict[str, np.ndarray]  # each test file's times
    held: list[Evidence]  # for each member, the files that it was validated on
    held_weights: list[Weights]  # fitted on the other members' files, so that these stay out of fold

    def test_traces(self, rows: np.ndarray) -> Traces:
        """Values for the test evidence's rows, at the templates' times."""
        times = self.test.by_file(self.test.time_ms)
        return {
            name: (self.templates[name], interpolate(values, times[name], self.templates[name]))
            for name, values in self.test.by_file(rows).items()
        }

    def validation_rmse(self, stage: Stage) -> float:
        pairs = zip(self.held, self.held_weights, strict=True)
        return float(np.concatenate([held.rmse(held.predict(stage, weights)) for held, weights in pairs]).mean())

    def save(self, path: Path) -> None:
        parts = [(self.test, self.weights), *zip(self.held, self.held_weights, strict=True)]
        arrays = {
            f"{prefix}.{field.name}": getattr(evidence, field.name)
            for prefix, (evidence, _) in zip(_prefixes(len(self.held)), parts, strict=True)
            for field in fields(Evidence)
            if field.name != "names"
        }
        facts = {
            "names": [evidence.names.tolist() for evidence, _ in parts],
            "weights": [{stage: values.tolist() for stage, values in weights.items()} for _, weights in parts],
        }
        store.save(path, arrays | {f"template.{name}": times for name, times in self.templates.items()}, facts)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, facts = store.load(path)

        def under(prefix: str) -> store.Arrays:
            return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}

        prefixes = _prefixes(len(facts["names"]) - 1)
        evidence = [Evidence(np.array(names), **under(p)) for p, names in zip(prefixes, facts["names"], strict=True)]
        weights = [{stage: np.reshape(values, (-1, 2)) for stage, values in w.items()} for w in facts["weights"]]
        return cls(evidence[0], weights[0], under("template"), evidence[1:], weights[1:])


def _prefixes(members: int) -> list[str]:
    return ["test", *(f"held_{member}" for member in range(members))]
