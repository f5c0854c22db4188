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
    unit_size: int = 1  # this many of them make one independent case, and are held out together
    anchors: dict[str, float] = field(default_factory=dict)  # each one's prior weight
    anchor_cases: Cases = "trials"
    residual: float = 0.0  # the prior weight of the learners' residuals from the anchor, together
    direct: float = 0.0  # and of their own predictions, where physiology stands alone
    direct_cases: Cases = "units"
    level_cases: Cases = "units"  # of the training ratings' mean, which is all that the control has
    cohort: float = 0.0
    cohort_cases: Cases = "units"
    # Leaving its prior by 1 costs a weight this many times the RMSE that is left, divided by its cases.
    shrinkage: float = 3.0
    # Priors that are plainly wrong must not hold. If set, weights under a shrinkage of only `loose` take over once
    # they gain this many standard errors on splits that they were not fitted on. Until then a prior of 0 stands.
    overrule_se: float | None = None
    loose: float = 0.2
    # These stages count fully once their gain on splits that they were not fitted on is `proof_se` standard errors,
    # and not at all below one less.
    on_proof: tuple[Stage, ...] = ()
    proof_se: float = 2.5
    largest: float = 3.0  # weight: a model that has learned from noisy inputs says too little about a cohort's mean

    def fit(self, held: Sequence[BasePredictions], settings: Settings) -> tuple[Weights, list[Weights]]:
        """Weights from all the splits, and for each split weights from the others."""
        splits = list(range(len(held)))
        choices = [splits, *([other for other in splits if other != split] for split in splits)]
        fitted: list[Weights] = [{} for _ in choices]
        units = [len(set(self.units_of(split))) / self.unit_size for split in held]
        stages, targets = self.terms(list(held[0].values), settings), held[0].labels.shape[1]
        for stage in (stage for stage in BASELINE if stage in stages):
            terms, solved = stages[stage], []
            for weights, chosen in zip(fitted, choices, strict=True):
                forms = [_forms(held[split], stage, list(terms), weights) for split in chosen]
                solved.append(self._solve(terms, forms, sum(units[split] for split in chosen), targets))
            fitted, freed = (
                [old | {stage: dict(zip(terms, new, strict=True))} for old, new in zip(fitted, found, strict=True)]
                for found in zip(*solved, strict=True)
            )
            if self.overrule_se is not None:
                fitted = self._if_proven(stage, held, fitted, freed, self.overrule_se)
            if stage in self.on_proof:
                fitted = self._if_proven(stage, held, [_without(stage, own) for own in fitted], fitted, self.proof_se)
        return fitted[0], fitted[1:]

    def terms(self, names: Sequence[str], settings: Settings) -> dict[Stage, Terms]:
        """Each stage's terms, given the names of the base predictions."""
        direct, residual = ([name for name in names if name.endswith(kind)] for kind in (DIRECT, RESIDUAL))
        if not settings.anchor:  # the learners as trained, as in the paper
            return {"control": {MEAN: (1.0, "none")}, "physiology": dict.fromkeys(direct, (1 / len(direct), "none"))}
        priors = {name: self.residual / len(residual) for name in residual} | dict.fromkeys(direct, 0.0)
        control: Terms = {MEAN: (0.0, self.level_cases)}
        stages: dict[Stage, Terms] = {
            "anchor": {name: (prior, self.anchor_cases) for name, prior in self.anchors.items() if name in names},
            "network": {name: (prior, "units") for name, prior in (priors | {GIVE_WAY: 0.0}).items()} | control,
            "control": control,
            "physiology": control | dict.fromkeys(direct, (self.direct / len(direct), self.direct_cases)),
        }
        if settings.uses_cohort:
            shared = {name + SHARED: prior * (1 - self.cohort) for name, prior in priors.items()}
            shared |= {GIVE_WAY: 0.0} | ({COHORT: self.cohort} if COHORT in names else {})
            stages["cohort"] = {name + OWN: (prior, "trials") for name, prior in priors.items()}
            stages["cohort"] |= {name: (prior, self.cohort_cases) for name, prior in shared.items()} | control
        return stages

    def units_of(self, split: BasePredictions) -> np.ndarray:
        return split.subjects if self.unit == "subject" else split.stimuli

    def _solve(self, terms: Terms, forms: Sequence[np.ndarray], units: float, targets: int) -> list[np.ndarray]:
        """Weights [terms, targets] that are bound to their priors, and weights that are almost free."""
        prior = np.array([[weight] * targets for weight, _ in terms.values()], float)
        counts = {"trials": sum(map(len, forms)), "units": units, "one": min(units, 1), "none": 0}
        cases = np.array([counts[kind] for _, kind in terms.values()])
        if not (free := cases > 0).any():
            return [prior, prior]
        form = np.concatenate(forms)
        largest = np.array([[1 if name == GIVE_WAY else self.largest] * targets for name in terms], float)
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

        def minimum(penalty: np.ndarray, most: np.ndarray, tolerance: float = 1e-8) -> np.ndarray:
            start, limits = prior[free].ravel(), [(0, each) for each in most[free].flat]
            best = scipy.optimize.minimize(objective, start, (penalty,), jac=True, bounds=limits, tol=tolerance)
            weights[free] = best.x.reshape(-1, targets)
            return weights.copy()

        # First without the priors, to learn how much error is left: the less there is, the more a case tells.
        minimum(np.zeros_like(prior[free]), largest, 1e-4)
        per_case = left / cases[free, None]
        if self.overrule_se is None:
            return [minimum(self.shrinkage * per_case, largest)] * 2
        return [minimum(self.shrinkage * per_case, largest * (prior > 0)), minimum(self.loose * per_case, largest)]

    def _if_proven(
        self, stage: Stage, held: Sequence[BasePredictions], old: list[Weights], new: list[Weights], se: float
    ) -> list[Weights]:
        """The `new` weights if they gain `se` standard errors on the splits that they were not fitted on.

        Below one less, the `old` ones stay. Both are lists as `fit` makes them: from all splits, then without each.
        """
        before, after = (
            np.concatenate(
                [metrics.rmse(s.predict(stage, own), s.labels, s.starts) for s, own in zip(held, each[1:], strict=True)]
            )
            for each in (old, new)
        )
        splits = np.repeat(range(len(held)), [len(split.names) for split in held])
        units = splits if self.unit_size > 1 else np.concatenate([self.units_of(split) for split in held])
        chosen = []
        for left_out, (a, b) in enumerate(zip(old, new, strict=True), start=-1):  # no split vouches for its own weights
            others = splits != left_out
            share = (self._in_standard_errors((before - after)[others], units[others]) - se + 1).clip(0, 1)
            chosen.append(a | {stage: {name: x + share * (b[stage][name] - x) for name, x in a[stage].items()}})
        return chosen

    def _in_standard_errors(self, gains: np.ndarray, units: np.ndarray) -> np.ndarray:
        """From each trial's gain [trials, targets] to [targets]. A unit's trials err together, and count as one.

        A few units can agree by chance, so Student's t is turned into the normal deviate that is as unlikely.
        """
        by_unit = np.array([gains[units == unit].mean(0) for unit in np.unique(units)])
        if len(by_unit) < 2:
            return np.zeros(gains.shape[1])
        t = by_unit.mean(0) / (by_unit.std(0, ddof=1) / np.sqrt(len(by_unit)) + 1e-9)
        return scipy.special.ndtri(scipy.special.stdtr(len(by_unit) - 1, t))


def _without(stage: Stage, weights: Weights) -> Weights:
    """With weights at which the stage says what the one before it does."""
    before = weights.get(BASELINE[stage], {})
    names = {name: name.removesuffix(OWN).removesuffix(SHARED) for name in weights[stage]}
    return weights | {stage: {name: before.get(whole, 0 * weights[stage][name]) for name, whole in names.items()}}


def _forms(split: BasePredictions, stage: Stage, names: list[str], weights: Weights) -> np.ndarray:
    """[trials, targets, terms + 1, terms + 1]. A trial's mean squared error is this quadratic form in (weights, 1)."""
    start, terms = split.design(stage, names, weights)
    columns = np.concatenate([terms, [start - split.labels]]).transpose(2, 0, 1)  # [targets, terms + 1, rows]
    return np.array([own @ own.mT / own.shape[-1] for own in np.split(columns, split.starts[1:], axis=-1)])
