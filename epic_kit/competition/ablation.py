"""The organisers' noise test: a run's predictions when the test physiology is replaced by N(0, 1)."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from epic_kit.competition.layout import FoldId, find_folds
from epic_kit.competition.load import load_folds
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import progress
from epic_kit.core.series import Recording, Series
from epic_kit.evaluation.fold import gather
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan
from epic_kit.evaluation.run import Run
from epic_kit.io.inputs import RecordedTrial
from epic_kit.io.recording import as_inputs
from epic_kit.models.inference import infer
from epic_kit.models.transformer.backend import choose_backend
from epic_kit.models.windows import input_count


def with_noise(run: Run, outcomes: Mapping[FoldId, Outcome], data: Path | None) -> dict[FoldId, Outcome]:
    """The same members and blend on noise. The training files are read again, from `data` or from where they were."""
    settings = run.settings
    data = data or Path(run.data_record(min(outcomes))["folder"])
    if not data.is_dir():
        raise EpicError(f"The noise test reads the run's data, which is not in {data}. Name its folder with --data.")
    found = [fold for fold in find_folds(data) if fold.id in outcomes]
    if missing := sorted(outcomes.keys() - {fold.id for fold in found}):
        raise EpicError(f"The noise test reads the run's data, and {data} has no {missing[0]}.")
    folds = load_folds(found, settings.inputs, settings.channels)
    run.verify(data, folds)
    backend = choose_backend("auto", "auto", settings, input_count(settings, len(folds[0].test[0].inputs.names)))

    def noise(fold_id: FoldId, trial: RecordedTrial) -> RecordedTrial:
        seed = [settings.seed, fold_id.scenario, fold_id.fold or 0, int(trial.subject), int(trial.stimulus)]
        values = np.random.default_rng(seed).standard_normal((len(settings.channels), trial.about.steps), np.float32)
        recording = Recording.of(Series(trial.about.start_ms, trial.about.rate_hz, settings.channels, values.T))
        return replace(trial, inputs=as_inputs(recording, settings.inputs))

    ablated = {}
    with progress("Predicting from noise", len(folds)) as advance:
        for fold in folds:
            plan = Plan(replace(fold, test=[noise(fold.id, trial) for trial in fold.test]), settings)
            test = [clip.every(settings.stride_s) for clip in plan.test]
            outputs = infer(run, backend, fold.id, [test] * len(plan.members))
            ablated[fold.id] = replace(outcomes[fold.id], test=gather(plan, plan.train, test, np.stack(outputs)))
            advance(1)
    return ablated
