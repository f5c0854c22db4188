"""The organisers' noise test: a run's predictions when the test physiology is replaced by N(0, 1)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.competition.layout import FoldId, find_folds
from epic_kit.competition.scenarios import load_tasks
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import progress
from epic_kit.core.series import Recording, Series
from epic_kit.core.trials import Trial
from epic_kit.evaluation.ensemble import Ensemble, run_extractors
from epic_kit.evaluation.evaluate import ensemble_outputs, predict_test
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan
from epic_kit.evaluation.run import Run
from epic_kit.io.inputs import RecordedTrial
from epic_kit.io.recording import as_inputs
from epic_kit.models.learners import Compute
from epic_kit.signals.extractor import Extractor


def with_noise(
    run: Run, data: Path | None, model: Any, extractors: Sequence[Extractor], compute: Compute
) -> dict[str, Outcome]:
    """The same members and blend on noise. The training files are read again, from `data` or from where they were."""
    settings, finished, extractors = run.settings, list(run.outcomes()), run_extractors(run, extractors)
    data = data or Path(run.data_record(finished[0])["folder"])
    if not data.is_dir():
        raise EpicError(f"The noise test reads the run's data, which is not in {data}. Name its folder with --data.")
    found = {fold.id.path: fold for fold in find_folds(data)}
    if missing := [task for task in finished if task not in found]:
        raise EpicError(f"The noise test reads the run's data, and {data} has no {missing[0]}.")
    loaded = load_tasks([found[task] for task in finished], data, settings, extractors)
    run.verify(loaded)
    ensemble = Ensemble(run, model, compute, loaded.tasks[0].train[0].inputs.names)

    def noise(fold_id: FoldId, trial: Trial) -> Trial:
        assert isinstance(trial, RecordedTrial)
        about, seed = (
            trial.about,
            [settings.seed, fold_id.scenario, fold_id.fold or 0, int(trial.subject), int(trial.stimulus)],
        )
        values = np.random.default_rng(seed).standard_normal((len(about.sensors), about.steps), np.float32)
        recording = Recording.of(Series(about.start_ms, about.rate_hz, about.sensors, values.T))
        return replace(trial, inputs=as_inputs(recording, settings.inputs, extractors))

    ablated = {}
    with progress("Predicting from noise", len(finished)) as advance:
        for task in loaded.tasks:
            task = replace(task, test=[noise(FoldId.parse(task.id), trial) for trial in task.test])
            outcome, outputs = ensemble.outcomes[task.id], {}
            plans = {own: Plan(task, own) for own in {settings, *(learner.settings for learner in ensemble.models)}}
            for learner, members in ensemble.models.items():
                paths = [learner.path(run.folder / task.id, member) for member in range(len(outcome.held))]
                clips = [clip.every(learner.settings.stride_s) for clip in plans[learner.settings].test]
                outputs[learner] = ensemble_outputs(members, paths, clips, outcome.usual.get(learner.name))
            ablated[task.id] = replace(outcome, test=predict_test(plans[settings], outputs, outcome.mean_rating)[0])
            advance(1)
    return ablated
