"""`train`: from data to a finished run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from epic_kit.core.constants import DEFAULT_RUN, BackendName, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.parallel import core_count
from epic_kit.core.progress import log
from epic_kit.core.settings import Settings, resolve_settings
from epic_kit.evaluation import sample
from epic_kit.evaluation.plan import split_count
from epic_kit.evaluation.ranks import joined
from epic_kit.evaluation.results import on_test, on_validation
from epic_kit.evaluation.run import Run, exclusive, require_run_folder, started_tasks
from epic_kit.evaluation.summary import Summary, summarise
from epic_kit.evaluation.task import DataSet, group_of
from epic_kit.evaluation.training import Job, train_jobs
from epic_kit.jobs.data import Data, Selection
from epic_kit.models.compute import choose_compute, fitting_memory
from epic_kit.models.learners import Compute, Learner, choose_learners, verify_member
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.tracks import track_names
from epic_kit.study.holdout import Holdout


@dataclass(frozen=True)
class Training:
    run_dir: Path
    settings: Settings
    folds: list[str]  # that were asked for, all finished
    validation: Summary  # inside the training sets
    test: Summary | None  # on a study's outer folds

    @classmethod
    def of(cls, run: Run, tasks: Sequence[str]) -> "Training":
        outcomes = {task: run.outcome(task) for task in tasks}
        test = summarise(run, outcomes, on_test(run, outcomes)) if run.is_study else None
        return cls(run.folder, run.settings, list(tasks), summarise(run, outcomes, on_validation(run, outcomes)), test)


def train(
    data: Data,
    run_dir: Path | str = DEFAULT_RUN,
    *,
    model: Any = None,
    extractors: Sequence[Extractor] = (),
    scenario: int | None = None,
    fold: int | None = None,
    holdout: Holdout | None = None,
    folds: int | str | None = None,
    preset: str | None = None,
    config: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = "auto",
    backend: BackendName = "auto",
    members_at_once: int | None = None,
    tensorboard: bool = False,
) -> Training:
    """Train, validate and blend every task that `run_dir` has not finished.

    `data` is the competition's folder, of which `scenario` and `fold` choose a part; or a study or its file, of which
    `holdout` and `folds` make the test. `model` is a name, FILE.py:OBJECT, a scikit-learn regressor, a class that makes
    an `nn.Module` from (inputs, outputs), or a list of these. `settings` override the TOML file `config`, which
    overrides `preset`. Under `torchrun` the ranks share the tasks.
    """
    learners = choose_learners(model, resolve_settings(preset, Path(config) if config else None, settings))
    selection = Selection.of(data, scenario, fold, holdout, folds, extractors)
    return train_runs(selection, {Path(run_dir): learners}, Compute(device, backend, members_at_once, tensorboard))[0]


def train_runs(selection: Selection, variants: Mapping[Path, Sequence[Learner]], compute: Compute) -> list[Training]:
    """Train each folder's learners on the same data, with all their tasks spread over the cores and the ranks."""
    if compute.device not in get_args(Device) or compute.backend not in get_args(BackendName):
        raise EpicError(
            f"The device must be one of {get_args(Device)}, and the back end one of {get_args(BackendName)}."
        )
    for folder in variants:
        selection.require_outside(folder)
        require_run_folder(folder)

    with joined() as ranks, ExitStack() as stack:
        for learners in variants.values():  # refuse what cannot be had before the data is read
            columns = _columns(
                selection.likely_sensors(learners[0].settings), selection.extractors, learners[0].settings
            )
            fitting_memory(learners, columns, 2, choose_compute(learners, compute, columns)[0], 1)
        planned: dict[Path, tuple[Run, DataSet]] = {}

        def plan() -> None:
            loaded: dict[Any, DataSet] = {}
            # Tasks that a run has already are read too, to prove that this is the same data.
            started = [task for folder in variants for task in started_tasks(folder)]
            for folder, learners in variants.items():
                chosen = learners[0].settings
                if (key := (chosen.inputs, chosen.channels, chosen.split_seed)) not in loaded:
                    loaded[key] = selection.load(chosen, started)
                resolved = chosen.model_copy(update={"channels": loaded[key].sensors})
                run = Run.planned(folder, [replace(each, settings=resolved) for each in learners], loaded[key])
                planned[folder] = run, loaded[key]

        ranks.by_first(plan)  # which fills the cache for the others
        if ranks.rank:
            plan()
        jobs, processes = [], core_count()
        reasons: dict[str, int] = {}
        for run, data in planned.values():
            own, processes, why = _jobs(run, data, selection, compute, processes)
            jobs += own
            reasons |= why

        def claim() -> list[int]:
            for run, data in planned.values():
                stack.enter_context(exclusive(run.folder))
                run.claim(data)
            return [place for place, job in enumerate(jobs) if not _finished(job)]

        pending = [jobs[place] for place in ranks.by_first(claim)]
        if ranks.rank == 0:
            _announce(jobs, pending)
        if mine := pending[ranks.rank :: ranks.count]:
            for job in mine if ranks.rank else ():
                job.run.verify(replace(planned[job.run.folder][1], tasks=[job.task]))
            for reason, level in reasons.items():
                log.log(level, "%sBack end: %s", f"Rank {ranks.rank}. " if ranks.count > 1 else "", reason)
            train_jobs(mine, processes)
        ranks.wait()
        tasks = {folder: [job.task.id for job in jobs if job.run.folder == folder] for folder in variants}
        return ranks.by_first(lambda: [Training.of(Run.open(folder), own) for folder, own in tasks.items()])


def _columns(sensors: Sequence[str], extractors: Sequence[Extractor], settings: Settings) -> Sequence[str]:
    needed = [name for extractor in extractors for name in extractor.sensors]
    return sensors if settings.inputs == "raw" else track_names([*sensors, *needed], extractors)


def _jobs(
    run: Run, data: DataSet, selection: Selection, compute: Compute, processes: int
) -> tuple[list[Job], int, dict[str, int]]:
    """A run's jobs, how many processes fit in memory, and why they run where they do, with that message's level."""
    columns = data.tasks[0].train[0].inputs.names
    compute, reason, stepped_down = choose_compute(run.learners, compute, columns)
    compute, processes = fitting_memory(run.learners, columns, len(run.targets), compute, processes)
    droppable = run.settings.inputs == "tracks" and len(data.sensors) + len(data.extractors) > 1
    firsts = {group_of(task.id): task.id for task in reversed(data.tasks)}.values()
    jobs = [
        Job(run, task, compute, split_count(task, run.settings), keeps_sample=droppable and task.id in firsts)
        for task in data.tasks
        if selection.includes(task.id)
    ]
    return jobs, processes, {reason: logging.WARNING if stepped_down else logging.INFO}


def _finished(job: Job) -> bool:
    """Whether all the task's files are there. One that is damaged is named."""
    if not job.run.outcome_path(job.task.id).exists():
        return False
    job.run.outcome(job.task.id)
    paths = [learner.path(job.folder, member) for learner in job.run.learners for member in range(job.members)]
    paths += [job.folder / sample.FILE] if job.keeps_sample else []
    for path in paths:
        if path.exists():
            verify_member(path)
    return all(path.exists() for path in paths)


def _announce(jobs: Sequence[Job], pending: Sequence[Job]) -> None:
    if len(pending) < len(jobs):
        log.info("%d of %d folds are finished already.", len(jobs) - len(pending), len(jobs))
    if not pending:
        return
    run = pending[0].run
    inputs = [*run.settings.channels, *(extractor["name"] for extractor in run.extractors)]
    folds = "1 fold" if len(pending) == 1 else f"{len(pending)} folds"
    log.info("Training %s of %s on %s.", folds, ", ".join(run.settings.model), ", ".join(inputs))
    fewer = {
        f"{group_of(job.task.id)} has {job.members} {job.task.method.splitter.unit}": job.run.settings.members
        for job in pending
        if job.members < job.run.settings.members
    }
    if fewer:
        asked = max(fewer.values())
        level = logging.INFO if asked == Settings().members else logging.WARNING
        log.log(
            level,
            "members is %d, more than the data allows: %s to hold out, and so that many members.",
            asked,
            ", ".join(fewer),
        )
