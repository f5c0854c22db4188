"""The blend: each stage's weights, chosen on validation trials to minimise their mean RMSE."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy  # which loads its parts when first used

from epic_kit.core import metrics
from epic_kit.core.settings import Settings
from epic_kit.models.predictions import (
    BASELINE,
    COHORT,
    DIRECT,
    GIVE_WAY,
    MEAN,
    OWN,
    RESIDUAL,
    SHARED,
    BasePredictions,
    Stage,
    Weights,
)

# How many independent cases test a weight: every trial, every held-out unit, one, or none, so that its prior stands.
Cases = Literal["trials", "units", "one", "none"]
Terms = dict[str, tuple[float, Cases]]  # by name, the prior weight and its cases


@dataclass(frozen=True)
class Blend:
    """What is believed of each source before validation, and how far validation may overrule it."""

    unit: Literal["subject", "stimulus"]  # whose trials err together
    unit_size: int = 1  # this many of them make one independent case
    anchors: dict[str, float] = field(default_factory=dict)  # each one's prior weight
    anchor_cases: Cases = "trials"
    residual: float = 0.0  # the prior weight of the learners' residuals from the anchor, together
    direct: float = 0.0  # and of their own predictions, where physiology stands alone
    cohort: float = 0.0
    cohort_cases: Cases = "units"
    # Leaving its prior by 1 costs a weight this many times the RMSE that is left, divided by its cases.
    shrinkage: float = 3.0
    # If set, a stage counts fully once its gain on splits that it was not fitted on is this many standard errors,
    # and not at all below one less.
    proof_se: float | None = None
    largest: float = 3.0  # weight: a model that has learned from noisy inputs says too little about a cohort's mean

    def fit(self, held: Sequence[BasePredictions], settings: Settings) -> tuple[Weights, list[Weights]]:
        """Weights from all the splits, and for each split weights from the others."""
        splits = list(range(len(held)))
        choices = [splits, *([other for other in splits if other != split] for split in splits)]
        fitted: list[Weights] = [{} for _ in choices]
        units = [len(set(self.units_of(split))) / self.unit_size for split in held]
        stages, targets = self.terms(list(held[0].values), settings), held[0].labels.shape[1]
        for stage in (stage for stage in BASELINE if stage in stages):
            terms = stages[stage]
            for weights, chosen in zip(fitted, choices, strict=True):
                forms = [_forms(held[split], stage, list(terms), weights) for split in chosen]
                found = self._solve(terms, forms, sum(units[split] for split in chosen), targets)
                weights[stage] = dict(zip(terms, found, strict=True))
            if self.proof_se is not None and stage not in ("physiology", "control"):
                share = self._proven(stage, held, fitted[1:], self.proof_se)
                for weights in fitted:
                    before = weights.get(BASELINE[stage], {})
                    for name, weight in weights[stage].items():
                        without = before.get(name.removesuffix(OWN).removesuffix(SHARED), 0)
                        weights[stage][name] = without + share * (weight - without)
        return fitted[0], fitted[1:]

    def terms(self, names: Sequence[str], settings: Settings) -> dict[Stage, Terms]:
        """Each stage's terms, given the names of the base predictions."""
        direct, residual = ([name for name in names if name.endswith(kind)] for kind in (DIRECT, RESIDUAL))
        if not settings.anchor:  # the learners as trained, as in the paper
            return {"control": {MEAN: (1.0, "none")}, "physiology": dict.fromkeys(direct, (1 / len(direct), "none"))}
        priors = {name: self.residual / len(residual) for name in residual} | dict.fromkeys(direct, 0.0)
        control: Terms = {MEAN: (0.0, "units")}
        stages: dict[Stage, Terms] = {
            "anchor": {name: (prior, self.anchor_cases) for name, prior in self.anchors.items() if name in names},
            "network": {name: (prior, "units") for name, prior in (priors | {GIVE_WAY: 0.0, MEAN: 0.0}).items()},
            "control": control,
            "physiology": control | dict.fromkeys(direct, (self.direct / len(direct), "units")),
        }
        if settings.uses_cohort:
            shared = {name + SHARED: prior * (1 - self.cohort) for name, prior in priors.items()}
            shared |= {GIVE_WAY: 0.0, MEAN: 0.0} | ({COHORT: self.cohort} if COHORT in names else {})
            stages["cohort"] = {name + OWN: (prior, "trials") for name, prior in priors.items()}
            stages["cohort"] |= {name: (prior, self.cohort_cases) for name, prior in shared.items()}
        return stages

    def units_of(self, split: BasePredictions) -> np.ndarray:
        return split.subjects if self.unit == "subject" else split.stimuli

    def _solve(self, terms: Terms, forms: Sequence[np.ndarray], units: float, targets: int) -> np.ndarray:
        """[terms, targets]"""
        prior = np.array([[weight] * targets for weight, _ in terms.values()], float)
        counts = {"trials": sum(map(len, forms)), "units": units, "one": min(units, 1), "none": 0}
        cases = np.array([counts[kind] for _, kind in terms.values()])
        if not (free := cases > 0).any():
            return prior
        form = np.concatenate(forms)
        bounds = np.array([(0, 1 if name == GIVE_WAY else self.largest) for name in terms])
        point, left = np.vstack([prior, np.ones(targets)]), np.zeros(targets)
        weights = point[:-1]

        def objective(flat: np.ndarray, penalty: np.ndarray) -> tuple[float, np.ndarray]:
            weights[free] = flat.reshape(-1, targets)
            half_slope = np.einsum("fdab,bd->fad", form, point)
            rmse = np.sqrt(np.einsum("fad,ad->fd", half_slope, point).clip(0) + 1e-6)
            left[:] = rmse.mean(0)
            away = weights[free] - prior[free]
            slope = (half_slope / rmse[:, None]).mean(0)[:-1][free] + 2 * penalty * away
            return left.sum() + (penalty * away**2).sum(), slope.ravel()

        # First without the priors, to learn how much error is left: the less there is, the more a case tells.
        limits = np.repeat(bounds[free], targets, axis=0)
        for tolerance in (1e-4, 1e-8):
            penalty = self.shrinkage * left / cases[free, None]
            best = scipy.optimize.minimize(
                objective, prior[free].ravel(), (penalty,), jac=True, bounds=limits, tol=tolerance
            )
        weights[free] = best.x.reshape(-1, targets)
        return weights

    def _proven(
        self, stage: Stage, held: Sequence[BasePredictions], weights: Sequence[Weights], se: float
    ) -> np.ndarray:
        """[targets], from 0 to 1."""
        before, after = (
            np.concatenate(
                [metrics.rmse(s.predict(each, own), s.labels, s.starts) for s, own in zip(held, weights, strict=True)]
            )
            for each in (BASELINE[stage], stage)
        )
        units = metrics.codes(np.concatenate([self.units_of(split) for split in held]))
        gains = np.array([(before - after)[units == unit].mean(0) for unit in range(units.max() + 1)])
        if len(gains) < 2:
            return np.zeros(gains.shape[1])
        error = gains.std(0, ddof=1) / np.sqrt(len(gains)) + 1e-9
        return (gains.mean(0) / error - se + 1).clip(0, 1)


def _forms(split: BasePredictions, stage: Stage, names: list[str], weights: Weights) -> np.ndarray:
    """[trials, targets, terms + 1, terms + 1]. A trial's mean squared error is this quadratic form in (weights, 1)."""
    start, terms = split.design(stage, names, weights)
    columns = np.concatenate([terms, [start - split.labels]]).transpose(2, 0, 1)  # [targets, terms + 1, rows]
    return np.array([own @ own.mT / own.shape[-1] for own in np.split(columns, split.starts[1:], axis=-1)])
