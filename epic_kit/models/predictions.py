"""Base predictions: what each source says about a set of trials, and the stages that weights make of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from epic_kit.core.settings import Settings

Stage = Literal["constant", "anchor", "network", "cohort", "physiology", "control"]
Weights = dict[str, dict[str, np.ndarray]]  # by stage and term: [targets]

# What each stage is measured against, in an order in which they can be fitted.
BASELINE: dict[Stage, Stage] = {
    "anchor": "constant",
    "network": "anchor",
    "cohort": "network",
    "control": "constant",
    "physiology": "control",
}

# The names of terms. A learner's are its name, then DIRECT or RESIDUAL, and in the cohort's stage OWN or SHARED.
ANCHOR, COHORT = "anchor", "cohort"  # the cohort's is its departure from that anchor
MEAN = "training mean"
GIVE_WAY = "give way"  # by which the anchor makes room for the physiology
DIRECT, RESIDUAL = ".direct", ".residual"
OWN, SHARED = "/own", "/shared"  # what differs between a stimulus's viewers, and what they have in common


def stages_of(settings: Settings) -> list[Stage]:
    """The stages that a run shows, in order."""
    added: list[Stage] = ["anchor", "network", "cohort"] if settings.uses_cohort else ["anchor", "network"]
    return ["constant", *(added if settings.anchor else []), "physiology"]


@dataclass(frozen=True)
class BasePredictions:
    """Trials laid end to end, with a row for each predicted moment. Ratings are on the standard scale."""

    names: np.ndarray  # [trials]
    subjects: np.ndarray  # [trials]
    stimuli: np.ndarray  # [trials]
    starts: np.ndarray  # [trials] each one's first row
    time_ms: np.ndarray  # [rows]
    labels: np.ndarray  # [rows, targets]; NaN for test trials
    trust: np.ndarray  # [rows] the share of the way from the anchor that physiology may move a prediction
    pooling: np.ndarray  # [rows] the share of the way from the network's stage to the cohort's, by the cohort's size
    values: dict[str, np.ndarray]  # by term: [members or 1, rows, targets]

    def term(self, name: str, member: int | None = None) -> np.ndarray:
        """[rows, targets] from the whole ensemble, or from one member."""
        if name.endswith(OWN):
            whole = name.removesuffix(OWN)
            return self.term(whole, member) - self.term(whole + SHARED)
        if name not in self.values:  # such as the shared part of a learner whose run had no cohort
            return np.zeros_like(self.labels)
        values = self.values[name]
        return values.mean(0, dtype=float) if member is None else values[member % len(values)]

    def design(
        self, stage: Stage, names: list[str], weights: Weights, member: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A stage's starting point [rows, targets], and the terms [names, rows, targets] that its weights multiply."""
        start, share = np.zeros_like(self.labels), np.ones_like(self.trust)
        if stage in ("network", "cohort"):
            start, share = self.predict("anchor", weights), self.trust
        terms = [-start if name == GIVE_WAY else self.term(name, member) for name in names]
        if stage == "cohort" and (self.pooling < 1).any():
            start = start + (1 - self.pooling[:, None]) * (self.predict("network", weights, member) - start)
            share = share * self.pooling
        return start, np.reshape(terms, (-1, *start.shape)) * share[:, None]

    def predict(self, stage: Stage, weights: Weights, member: int | None = None) -> np.ndarray:
        """[rows, targets], not yet held to the scale."""
        own = weights.get(stage, {})
        start, terms = self.design(stage, list(own), weights, member)
        return start + np.einsum("td,trd->rd", np.reshape([*own.values()], (-1, start.shape[1])), terms)

    @property
    def members(self) -> int:
        return max(map(len, self.values.values()))

    def by_trial(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names.tolist(), np.split(rows, self.starts[1:]), strict=True))


def resampled(values: np.ndarray, from_ms: Sequence[np.ndarray], to_ms: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate [..., rows, columns] of trials laid end to end, from each trial's times to its other ones."""
    starts = np.cumsum([0, *map(len, from_ms)])
    places = np.concatenate(
        [
            np.interp(new, old, start + np.arange(len(old)))
            for start, old, new in zip(starts, from_ms, to_ms, strict=False)
        ]
    )
    before, after = values[..., np.floor(places).astype(int), :], values[..., np.ceil(places).astype(int), :]
    return before + (places % 1)[:, None] * (after - before)
