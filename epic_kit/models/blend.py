"""Choosing each stage's weights on out-of-fold predictions, under the official metric."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from epic_kit.competition.scenarios import Scenario
from epic_kit.core.settings import Settings
from epic_kit.models.evidence import STAGES, Evidence, Stage, Weights

NETWORK_PRIOR = 0.3
PHYSIOLOGY_PRIOR = 0.5
# Leaving its prior by 1 costs a weight this much RMSE, divided by the independent cases that validation saw.
# It is the cases' noise variance over twice the prior's: about 0.7² / (2 * 0.3²).
SHRINKAGE = 3.0


def fit_weights(held: Sequence[Evidence], units: int, scenario: Scenario, settings: Settings) -> Weights:
    """`units` counts what validation held out: subjects, videos or quadrants. With none, the priors stand."""
    if not settings.anchor:  # the network as trained, as in the paper
        return {stage: np.full((terms, 2), 1.0) for stage, terms in zip(STAGES, (0, 0, 1, 3, 1), strict=True)}
    files = sum(len(evidence.names) for evidence in held)
    cohort = scenario.cohort_prior
    # For each term, its prior weight and its number of cases. What differs between viewers is tested by every file.
    beliefs: dict[Stage, list[tuple[float, int]]] = {
        "constant": [],
        "anchor": [],
        "network": [(NETWORK_PRIOR, units)],
        "cohort": [
            (NETWORK_PRIOR, files),
            (NETWORK_PRIOR * (1 - cohort), units * scenario.mirrored),
            (cohort, units * scenario.mirrored),
        ],
        "physiology": [(PHYSIOLOGY_PRIOR, units)],
    }
    return {stage: _fit(held, stage, *np.reshape(terms, (-1, 2)).T) for stage, terms in beliefs.items()}


def _fit(held: Sequence[Evidence], stage: Stage, prior: np.ndarray, cases: np.ndarray) -> np.ndarray:
    weights = np.tile(prior[:, None], 2)
    free = cases > 0
    if not free.any():
        return weights
    # A file's mean squared error is a quadratic form in (weights, 1), so the rows are summed once.
    forms = []
    for evidence in held:
        start, terms = evidence.terms(stage)
        columns = np.concatenate([terms, [start - evidence.labels]])
        products = np.einsum("ard,brd->rdab", columns, columns)
        forms.append(np.add.reduceat(products, evidence.starts) / evidence.lengths[:, None, None, None])
    form = np.concatenate(forms)  # [files, 2, terms + 1, terms + 1]
    penalty = SHRINKAGE / cases[free, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights[free] = flat.reshape(-1, 2)
        point = np.vstack([weights, np.ones(2)])
        half_slope = np.einsum("fdab,bd->fad", form, point)
        rmse = np.sqrt(np.einsum("fad,ad->fd", half_slope, point).clip(0) + 1e-6)
        away = weights[free] - prior[free, None]
        slope = (half_slope / rmse[:, None]).mean(0)[:-1][free] + 2 * penalty * away
        return rmse.mean(0).sum() + (penalty * away**2).sum(), slope.ravel()

    first = weights[free].ravel()
    best = optimize.minimize(objective, first, jac=True, bounds=[(0, 1)] * len(first), tol=1e-12)
    weights[free] = best.x.reshape(-1, 2)
    return weights
