"""The organisers' noise test: a run's predictions when the test physiology is replaced by N(0, 1)."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.competition.layout import PHYSIOLOGY, Fold, FoldId, find_folds, list_trials
from epic_kit.competition.scenarios import load_tasks
from epic_kit.core.errors import EpicError
from epic_kit.core.parallel import in_parallel
from epic_kit.core.series import Recording, Series
from epic_kit.core.settings import Settings
from epic_kit.core.trials import Trial
from epic_kit.evaluation.ensemble import Ensemble, Reading
from epic_kit.evaluation.evaluate import ensemble_outputs, predict_test
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.task import DataSet, Task
from epic_kit.io.inputs import RecordedTrial
from epic_kit.io.recording import as_inputs, columns_in
from epic_kit.models.compute import threads_for
from epic_kit.models.learners import Compute, Learner
from epic_kit.models.predictions import BasePredictions
from epic_kit.signals.extractor import Extractor


def with_noise(
    run: Run, data: Path | None, model: Any, extractors: Sequence[Extractor], compute: Compute
) -> dict[str, Outcome]:
    """The same members and blend on noise. The training files are read again, from `data` or from where they were."""
    ensemble = Ensemble(run, model, extractors, compute)
    finished = list(ensemble.outcomes)
    data = data or Path(run.data_record(finished[0])["folder"])
    if not data.is_dir():
        raise EpicError(f"The noise test reads the run's data, which is not in {data}. Name its folder with --data.")
    found = {fold.id.path: fold for fold in find_folds(data)}
    if missing := [task for task in finished if task not in found]:
        raise EpicError(f"The noise test reads the run's data, and {data} has no {missing[0]}.")
    tasks: dict[Reading, list[Task]] = {}
    for learner, reading in ensemble.readings.items():
        if reading not in tasks:
            loaded = _load([found[task] for task in finished], data, learner.settings, reading.extractors)
            run.verify(loaded)
            tasks[reading] = loaded.tasks

    # A user's own model stays in this process, where all of its code is at hand.
    here = ensemble.compute.device == "cuda" or any(x.own is not None or x.wide for x in ensemble.readings)
    work = partial(_on_noise, run=run, readings=ensemble.readings, compute=ensemble.compute)
    folds = [dict(zip(tasks, own, strict=True)) for own in zip(*tasks.values(), strict=True)]
    tests = in_parallel(work, folds, "Predicting from noise", 1 if here else None)
    ids = [task.id for task in next(iter(tasks.values()))]
    return {task: replace(ensemble.outcomes[task], test=test) for task, test in zip(ids, tests, strict=True)}


def _load(folds: Sequence[Fold], data: Path, settings: Settings, extractors: Sequence[Extractor]) -> DataSet:
    """A run names its sensors. If they are all that the data has, the cache holds the files as read with none named."""
    with suppress(EpicError, OSError, StopIteration):
        if set(columns_in(next(iter(list_trials(folds[0].train / PHYSIOLOGY)[0].values())))) == set(settings.channels):
            return load_tasks(folds, data, settings.model_copy(update={"channels": ()}), extractors)
    return load_tasks(folds, data, settings, extractors)


def _on_noise(
    fold: Mapping[Reading, Task], run: Run, readings: Mapping[Learner, Reading], compute: Compute
) -> BasePredictions:
    """`fold` is one task, as each of the learners reads it. The first of them gave the run its anchor and cohort."""
    task_id = next(iter(fold.values())).id
    outcome, outputs, plans = run.outcome(task_id), {}, {}
    models = {learner: learner.model(len(run.targets), compute) for learner in readings}
    with threads_for(readings):
        noisy = {
            how: replace(task, test=[_noise(run, task_id, trial, how) for trial in task.test])
            for how, task in fold.items()
        }
        for learner, reading in readings.items():
            if (key := (reading, learner.settings)) not in plans:
                plans[key] = Plan(noisy[reading], learner.settings)
            paths = [learner.path(run.folder / task_id, member) for member in range(outcome.members_of(learner.name))]
            clips = [clip.every(learner.settings.stride_s) for clip in plans[key].test]
            outputs[learner] = ensemble_outputs(models[learner], paths, clips, outcome.usual.get(learner.name))
        return predict_test(next(iter(plans.values())), outputs, outcome.mean_rating)[0]


def _noise(run: Run, task_id: str, trial: Trial, reading: Reading) -> Trial:
    assert isinstance(trial, RecordedTrial)
    fold_id, about = FoldId.parse(task_id), trial.about
    seed = [run.settings.seed, fold_id.scenario, fold_id.fold or 0, int(trial.subject), int(trial.stimulus)]
    values = np.random.default_rng(seed).standard_normal((len(about.sensors), about.steps), np.float32)
    recording = Recording.of(Series(about.start_ms, about.rate_hz, about.sensors, values.T))
    return replace(trial, inputs=as_inputs(recording, reading.inputs, reading.extractors))
