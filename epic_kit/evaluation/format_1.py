"""Runs of format 1, read as today's. They had one Transformer and nine-point scales. Their files stay as they are."""

from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.core.constants import DIMENSIONS, HIGHEST, LOWEST, NEUTRAL
from epic_kit.core.settings import PLAIN_TRAINING
from epic_kit.evaluation.outcome import Outcome, prefixes, under
from epic_kit.io import store
from epic_kit.models import predictions
from epic_kit.models.learners import TRANSFORMER, TRANSFORMER_RECIPE
from epic_kit.models.predictions import ANCHOR, COHORT, OWN, SHARED, BasePredictions, Weights

DIRECT, RESIDUAL = TRANSFORMER + predictions.DIRECT, TRANSFORMER + predictions.RESIDUAL
TERMS = {"network": [RESIDUAL], "cohort": [RESIDUAL + OWN, RESIDUAL + SHARED, COHORT], "physiology": [DIRECT]}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`."""
    old = stored["settings"]
    settings = (
        old | PLAIN_TRAINING | {"restlessness": False, "split_seed": old["seed"], "resolution_s": old["stride_s"]}
    )
    learner = {"name": TRANSFORMER, "kind": TRANSFORMER, "recipe": TRANSFORMER_RECIPE, "built_in": TRANSFORMER}
    added = {"learners": [learner | {"settings": settings}], "targets": dict.fromkeys(DIMENSIONS, (LOWEST, HIGHEST))}
    return stored | added | {"settings": settings, "extractors": [], "holdout": {}}


def load_outcome(path: Path, anchored: bool) -> Outcome:
    arrays, facts = store.load(path)
    test, *held = (
        _base_predictions(names, under(arrays, prefix), anchored)
        for prefix, names in zip(prefixes(len(facts["names"]) - 1), facts["names"], strict=True)
    )
    weights, *held_weights = map(_weights, facts["weights"])
    return Outcome(test, weights, under(arrays, "template"), held, held_weights)


def _base_predictions(names: list[str], old: store.Arrays, anchored: bool) -> BasePredictions:
    _, subjects, _, stimuli = np.transpose([name.split("_") for name in names])  # as in sub_1_vid_2
    values = {
        ANCHOR: old["anchor"][None] - NEUTRAL,
        COHORT: (old["cohort"] - old["anchor"])[None],
        DIRECT: old["direct"],
    }
    if anchored:
        values |= {RESIDUAL: old["residual"], RESIDUAL + SHARED: old["shared"][None]}
    whole = np.ones(len(old["time_ms"]))
    ids = np.array(names), subjects.astype(int).astype(str), stimuli.astype(int).astype(str)
    return BasePredictions(*ids, old["starts"], old["time_ms"], old["labels"] - NEUTRAL, whole, whole, values)


def _weights(old: dict[str, list[list[float]]]) -> Weights:
    weights = {stage: dict(zip(terms, np.array(old[stage]), strict=True)) for stage, terms in TERMS.items()}
    return weights | {"anchor": {ANCHOR: np.ones(len(DIMENSIONS))}}
