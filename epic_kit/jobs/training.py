"""`train`: from data to a finished run."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from epic_kit.core.constants import DEFAULT_RUN, BackendName, Device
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
from epic_kit.io.inputs import reading_once
from epic_kit.jobs.data import Data, Selection
from epic_kit.models.compute import choose_compute, fitting_memory
from epic_kit.models.learners import Compute, Learner, choose_learners, verify_member
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.tracks import track_names
from epic_kit.study.holdout import Holdout

Variants = Mapping[Path, Sequence[Learner]]  # by the run's folder
Planned = dict[Path, tuple[Run, DataSet]]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Training:
    run_dir: Path
    settings: Settings
    folds: list[str]  # that were asked for, all finished
    validation: Summary  # inside the training sets
    test: Summary | None  # on a study's outer folds

    def __fspath__(self) -> str:
        return str(self.run_dir)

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
    compute, folder = Compute(device, backend, members_at_once, tensorboard), Path(run_dir)
    return train_runs(selection, {folder: learners}, compute, lambda tasks: Training.of(Run.open(folder), tasks))


def train_runs(
    selection: Selection, variants: Variants, compute: Compute, conclude: Callable[[list[str]], Result]
) -> Result:
    """Train each folder's learners on the same data, with all their tasks spread over the cores and the ranks.

    The first rank then calls `conclude` with the ids of the selected tasks, and every rank returns its result.
    """
    with joined() as ranks, ExitStack() as locks:
        _refuse_early(selection, variants, compute)
        planned = cache(lambda: _plan(selection, variants, repeated=ranks.rank > 0))
        ranks.by_first(lambda: len(planned()))  # which fills the cache for the others
        jobs, processes, reasons = _jobs(planned(), selection, compute)
        pending = [jobs[place] for place in ranks.by_first(lambda: _claim(planned(), jobs, locks))]
        if mine := pending[ranks.rank :: ranks.count]:
            for job in mine if ranks.rank else ():  # on another machine, the same path may hold other data
                job.run.verify(replace(planned()[job.run.folder][1], tasks=[job.task]))
            for reason, level in reasons.items():
                log.log(level, "%sBack end: %s", f"Rank {ranks.rank}. " if ranks.count > 1 else "", reason)
            train_jobs(mine, processes)
        ranks.wait()
        return ranks.by_first(lambda: conclude(list(dict.fromkeys(job.task.id for job in jobs))))


def _refuse_early(selection: Selection, variants: Variants, compute: Compute) -> None:
    """Refuse what cannot be had, before the data is read."""
    for folder in variants:
        selection.require_outside(folder)
        require_run_folder(folder)
    needed = [name for extractor in selection.extractors for name in extractor.sensors]
    likely = selection.sensors() if selection.official else ()  # a study would have to open all its files
    for learners in variants.values():
        settings = learners[0].settings
        sensors = settings.channels or likely or ("gsr",)
        columns = sensors if settings.inputs == "raw" else track_names([*sensors, *needed], selection.extractors)
        fitting_memory(learners, columns, 2, choose_compute(learners, compute, columns)[0], 1)


def _plan(selection: Selection, variants: Variants, repeated: bool) -> Planned:
    """Read the data, and write nothing. A run's earlier tasks are read too, to prove that this is the same data."""
    started = {task for folder in variants for task in started_tasks(folder)}
    loaded: dict[tuple, DataSet] = {}
    planned = {}
    choices = [(first.settings.inputs, first.settings.channels) for first, *_ in variants.values()]
    with reading_once(choices), _only_news(lambda: repeated or bool(loaded)):
        for folder, learners in variants.items():
            settings = learners[0].settings
            if (key := (settings.inputs, settings.channels, settings.split_seed)) not in loaded:
                loaded[key] = selection.load(settings, started)
            data = loaded[key]
            settings = settings.model_copy(update={"channels": data.sensors})
            planned[folder] = Run.planned(folder, [replace(each, settings=settings) for each in learners], data), data
    return planned


@contextmanager
def _only_news(again: Callable[[], bool]) -> Iterator[None]:
    """When the data is loaded `again`, for other sensors or by a further rank, log only new warnings."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.levelno > logging.INFO and record.getMessage() not in seen
        seen.add(record.getMessage())
        return new or not again()

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _jobs(planned: Planned, selection: Selection, compute: Compute) -> tuple[list[Job], int, dict[str, int]]:
    """The jobs, how many processes fit in memory, and why they run where they do, with each message's level."""
    jobs, processes, reasons = [], core_count(), {}
    for run, data in planned.values():
        columns = data.tasks[0].train[0].inputs.names
        own, reason, stepped_down = choose_compute(run.learners, compute, columns)
        own, processes = fitting_memory(run.learners, columns, len(run.targets), own, processes)
        reasons[reason] = logging.WARNING if stepped_down else logging.INFO
        droppable = run.settings.inputs == "tracks" and len(data.sensors) + len(data.extractors) > 1
        firsts = {group_of(task.id): task.id for task in reversed(data.tasks)}.values()
        jobs += [
            Job(run, task, own, split_count(task, run.settings), keeps_sample=droppable and task.id in firsts)
            for task in data.tasks
            if selection.includes(task.id)
        ]
    return jobs, processes, reasons


def _claim(planned: Planned, jobs: Sequence[Job], locks: ExitStack) -> list[int]:
    """Take each run's folder until `locks` is closed. Returns the places of the jobs that are still to do."""
    for run, data in planned.values():
        locks.enter_context(exclusive(run.folder))
        run.claim(data)
    pending = [place for place, job in enumerate(jobs) if not _finished(job)]
    _announce(jobs, [jobs[place] for place in pending])
    return pending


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
    if (runs := len({job.run.folder for job in pending})) > 1:
        log.info("Training %s of %d runs.", folds, runs)
    else:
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
            "members is %d, more than the data allows: %s. Each member holds out one of those.",
            asked,
            ", ".join(fewer),
        )
