"""A finished task: the base predictions on its validation and test trials, and the weights that blend them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from epic_kit.core.series import interpolate
from epic_kit.io import store
from epic_kit.models.blend import Blend
from epic_kit.models.predictions import DIRECT, BasePredictions, Weights

Traces = dict[str, tuple[np.ndarray, np.ndarray]]  # by trial: times [k] and ratings [k, targets]

IDS = "names", "subjects", "stimuli"
ROWS = "starts", "time_ms", "labels", "trust", "pooling"


@dataclass(frozen=True)
class Outcome:
    test: BasePredictions
    weights: Weights
    templates: dict[str, np.ndarray]  # the times at which each test trial is wanted
    held: list[BasePredictions]  # for each split, the trials that its members were validated on
    held_weights: list[Weights]  # fitted on the other splits, so that these stay out of fold
    blend: Blend | None = None  # a run of format 1 did not record it
    # By learner, [members, outputs]: what each says on average about its own examples, and is taken from its outputs.
    usual: dict[str, np.ndarray] = field(default_factory=dict)
    mean_rating: np.ndarray = field(default_factory=lambda: np.zeros(1))  # [targets], of the training examples
    truth: dict[str, np.ndarray] = field(default_factory=dict)  # the test trials' ratings, where a study knows them
    doubts: list[str] = field(default_factory=list)  # why physiology was set aside in the test
    caveat: str = ""

    def members_of(self, learner: str) -> int:
        """One for each split, but in a blend as many as the learner had in its own run."""
        return len(self.test.values[learner + DIRECT])

    def test_traces(self, rows: np.ndarray) -> Traces:
        """Values for the test's rows, at the templates' times."""
        times = self.test.by_trial(self.test.time_ms)
        return {
            name: (self.templates[name], interpolate(values, times[name], self.templates[name]))
            for name, values in self.test.by_trial(rows).items()
        }

    def save(self, path: Path) -> None:
        parts = [self.test, *self.held]
        arrays = {"mean_rating": self.mean_rating}
        for prefix, part in zip(prefixes(len(self.held)), parts, strict=True):
            arrays |= {f"{prefix}.{name}": getattr(part, name) for name in ROWS}
            arrays |= {f"{prefix}_term.{name}": values for name, values in part.values.items()}
        for prefix, named in (("template", self.templates), ("usual", self.usual), ("truth", self.truth)):
            arrays |= {f"{prefix}.{name}": array for name, array in named.items()}
        facts: dict[str, Any] = {name: [getattr(part, name).tolist() for part in parts] for name in IDS}
        facts["weights"] = [
            {stage: {name: weight.tolist() for name, weight in terms.items()} for stage, terms in weights.items()}
            for weights in (self.weights, *self.held_weights)
        ]
        facts |= {"blend": self.blend and asdict(self.blend), "doubts": self.doubts, "caveat": self.caveat}
        store.save(path, arrays, facts)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, facts = store.load(path)
        test, *held = (
            BasePredictions(
                **{name: np.array(facts[name][place]) for name in IDS},
                **under(arrays, prefix),
                values=under(arrays, f"{prefix}_term"),
            )
            for place, prefix in enumerate(prefixes(len(facts["names"]) - 1))
        )
        weights, *held_weights = (
            {stage: {name: np.array(weight) for name, weight in terms.items()} for stage, terms in stored.items()}
            for stored in facts["weights"]
        )
        return cls(
            test,
            weights,
            under(arrays, "template"),
            held,
            held_weights,
            blend=facts["blend"] and Blend(**facts["blend"]),
            usual=under(arrays, "usual"),
            mean_rating=arrays["mean_rating"],
            truth=under(arrays, "truth"),
            doubts=facts["doubts"],
            caveat=facts["caveat"],
        )


def prefixes(splits: int) -> list[str]:
    return ["test", *(f"held_{split}" for split in range(splits))]


def under(arrays: store.Arrays, prefix: str) -> store.Arrays:
    return {name.partition(".")[2]: array for name, array in sorted(arrays.items()) if name.startswith(f"{prefix}.")}
