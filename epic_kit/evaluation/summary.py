"""Where a run's score comes from: validation error by scenario and stage."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from epic_kit.competition.layout import FoldId
from epic_kit.competition.scenarios import SCENARIOS
from epic_kit.core.clips import grouped
from epic_kit.core.settings import Settings
from epic_kit.evaluation.outcome import Outcome
from epic_kit.models.evidence import COHORT_NOTE, STAGES, Stage

NOTHING = 0.005  # a smaller gain in RMSE is not worth the name
TITLES: dict[Stage, str] = {
    "constant": "Constant 5",
    "anchor": "Anchor alone",
    "network": "With network",
    "cohort": "With cohort",
    "physiology": "Physiology alone",
}


@dataclass(frozen=True)
class Summary:
    rmse: dict[int, dict[Stage, float]]  # by scenario and stage, out of fold, averaged over the official folds
    notes: list[str]

    def table(self) -> tuple[list[str], list[list[str]]]:
        return stage_table(self.rmse)


def stages_of(settings: Settings) -> list[Stage]:
    unused = {"anchor": not settings.anchor, "network": not settings.anchor, "cohort": not settings.uses_cohort}
    return [stage for stage in STAGES if not unused.get(stage)]


def stage_table(rmse: Mapping[int, Mapping[Stage, float]]) -> tuple[list[str], list[list[str]]]:
    """A header and rows of text, with a last row for the mean of several scenarios."""
    stages = list(next(iter(rmse.values())))
    rows = {str(scenario): [own[stage] for stage in stages] for scenario, own in rmse.items()}
    if len(rows) > 1:
        rows["Mean"] = np.mean([*rows.values()], axis=0).tolist()
    cells = [[name, *(f"{value:.3f}" for value in values)] for name, values in rows.items()]
    return ["Scenario", *(TITLES[stage] for stage in stages)], cells


def summarise(outcomes: Mapping[FoldId, Outcome], settings: Settings) -> Summary:
    rmse = {
        scenario: {
            stage: float(np.mean([outcomes[fold_id].validation_rmse(stage) for fold_id in folds]))
            for stage in stages_of(settings)
        }
        for scenario, folds in grouped(outcomes, lambda fold_id: fold_id.scenario).items()
    }
    before: Stage = "anchor" if settings.anchor else "constant"
    after: Stage = "network" if settings.anchor else "physiology"
    notes = []
    if idle := [str(scenario) for scenario, own in rmse.items() if own[before] - own[after] < NOTHING]:
        notes.append(f"The network adds nothing in scenario {', '.join(idle)}: it gains less than {NOTHING}.")
    if settings.uses_cohort:
        notes += [f"Scenario {scenario}: {caveat}." for scenario in rmse if (caveat := SCENARIOS[scenario].caveat)]
        notes.append(COHORT_NOTE)
    return Summary(rmse, notes)
