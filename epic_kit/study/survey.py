"""A study's summary, and all its faults."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.io.health import Health, twins
from epic_kit.study.holdout import twin_fault
from epic_kit.study.ids import in_order
from epic_kit.study.study import Study


@dataclass(frozen=True)
class TargetSummary:
    name: str
    scale: tuple[float, float]
    lowest: float
    mean: float
    highest: float


@dataclass(frozen=True)
class StudySurvey:
    """Of the trials that could be read."""

    trials: int
    subjects: list[str]
    stimuli: list[str]
    hours: float
    rated_once: bool
    targets: list[TargetSummary]
    sensors: dict[str, float]  # each one's share of gaps, averaged over the trials
    rates_hz: list[float]
    faults: list[str]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return not self.faults


def survey_study(study: Study | Path | str) -> StudySurvey:
    """Read every file as training would, and collect the faults instead of stopping at the first."""
    try:
        study = study if isinstance(study, Study) else Study.open(study)
    except EpicError as error:
        return StudySurvey(0, [], [], 0, False, [], {}, [], str(error).splitlines(), [])
    data = study.read()
    trials, health = data.trials, Health.of(data.gaps)
    targets = []
    if labels := [trial.labels for trial in trials if trial.labels is not None]:
        for (name, scale), values in zip(study.targets.ranges.items(), np.concatenate(labels).T, strict=True):
            targets.append(TargetSummary(name, scale, float(values.min()), float(values.mean()), float(values.max())))
    constant = [f"Every rating of {each.name} is {each.lowest:g}." for each in targets if each.lowest == each.highest]
    return StudySurvey(
        trials=len(trials),
        subjects=in_order({trial.subject for trial in trials}),
        stimuli=in_order({trial.stimulus for trial in trials}),
        hours=sum(trial.inputs.end_ms - trial.inputs.start_ms for trial in trials) / 3.6e6,
        rated_once=any(trial.rated_once for trial in trials),
        targets=targets,
        sensors=health.gaps,
        rates_hz=sorted({rate_hz for trial in trials for rate_hz in trial.about.rates_hz.values()}),
        faults=data.faults + [twin_fault(*pair) for pair in twins(trials)] + health.faults,
        warnings=data.warnings + health.warnings + constant,
    )
