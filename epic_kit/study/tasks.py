"""A study's outer folds as tasks. Nothing is assumed of a source: each gets its weight from the study's validation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epic_kit.core.settings import Settings
from epic_kit.core.trials import Trial
from epic_kit.evaluation.splitters import AcrossGap, Spans, Splitter, WholeTrials
from epic_kit.evaluation.task import DataSet, Method, Task
from epic_kit.models.anchors import LastRating, PersonalLevel, Source, StimulusTrace, SubjectLeaning
from epic_kit.models.blend import Blend
from epic_kit.models.cohort import ChangeSinceLastRating, Cohort
from epic_kit.models.predictions import ANCHOR
from epic_kit.signals.extractor import Extractor
from epic_kit.study.holdout import Holdout, outer_folds
from epic_kit.study.study import Study

ENOUGH_STIMULI = 6  # to say anything of other stimuli
BLEND = Blend("subject", shrinkage=0.1, on_proof=("anchor", "network", "cohort"))


def load_tasks(
    study: Study, settings: Settings, extractors: Sequence[Extractor], holdout: Holdout, folds: int | str | None
) -> DataSet:
    data = study.load(settings.inputs, settings.channels, extractors)
    tasks = []
    for number, (train, test) in enumerate(outer_folds(data.trials, holdout, folds, settings.split_seed)):
        gaps = {trial.name: data.gaps[trial.name] for trial in test}
        method = method_for(holdout, train, test)
        tasks.append(Task(f"{holdout}/fold_{number}", train, test, study.targets, method, data.digests, gaps))
    options = study.definition.options()
    reading = {"sensors": dict(options.sensors), "units": dict(options.units), "rate_hz": options.rate_hz}
    formats = {"time_unit": options.time_unit, "decimal": options.decimal}
    told = {key: value for key, value in (reading | formats).items() if value}
    return DataSet(tasks, data.sensors, data.extractors, data.folder, {"holdout": holdout, "folds": len(tasks)}, told)


def method_for(holdout: Holdout, train: Sequence[Trial], test: Sequence[Trial]) -> Method:
    """It reads the test trials' times, and never their labels."""
    splitter: Splitter = WholeTrials(holdout)
    anchors: dict[str, Source] = {ANCHOR: StimulusTrace(), "typical": StimulusTrace(typical=True)}
    cohort: Source | None = None
    if holdout == "stimuli":
        anchors, cohort = (
            {ANCHOR: PersonalLevel(), "leaning": SubjectLeaning(), "typical": anchors["typical"]},
            Cohort(),
        )
    elif holdout == "time":
        ends_ms = {trial.name: trial.time_ms[-1] for trial in train}
        gap_ms = np.median([trial.time_ms[0] - ends_ms[trial.name] for trial in test if trial.name in ends_ms] or [0])
        subjects, stimuli = ({getattr(trial, kind) for trial in train} for kind in ("subject", "stimulus"))
        unit = "stimuli" if len(stimuli) >= min(ENOUGH_STIMULI, len(subjects)) else "subjects"
        splitter = AcrossGap(unit, replace(Spans.of(test), before_ms=np.inf), float(gap_ms))
        anchors = {ANCHOR: LastRating(), "level": StimulusTrace(same_start=False), "leaning": SubjectLeaning()}
        cohort = ChangeSinceLastRating()
    blend = replace(BLEND, anchors=dict.fromkeys(anchors, 0.0))
    known = {trial.stimulus for trial in train}
    if holdout == "subjects" and np.mean([trial.stimulus in known for trial in test]) > 0.5:
        # How the others rated a stimulus is the baseline to beat. It needs no proof, and validation fits its weight.
        blend = replace(blend, anchors=blend.anchors | {ANCHOR: 1.0}, shrinkage=1.0, on_proof=("network", "cohort"))
    elif holdout == "stimuli" and len(known) < ENOUGH_STIMULI:
        # So few often lie on one side of neutral, or follow their cohorts, by chance. The learners have more cases.
        blend = replace(blend, anchor_cases="none", level_cases="none", cohort_cases="none")
    elif holdout == "time":  # ratings last, and validation need only say how well
        blend = replace(blend, on_proof=("network", "cohort"))
    return Method(splitter, anchors, cohort, blend if splitter.unit == "subjects" else replace(blend, unit="stimulus"))
