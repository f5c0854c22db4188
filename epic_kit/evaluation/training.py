"""Training the tasks of some runs: on a CPU a task to each core, on a GPU the networks of all tasks as one batch."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from epic_kit.core.clips import grouped
from epic_kit.core.parallel import in_parallel
from epic_kit.core.progress import log, progress
from epic_kit.evaluation import sample
from epic_kit.evaluation.evaluate import Outputs, evaluate, outputs_of
from epic_kit.evaluation.plan import Plan
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.task import Task
from epic_kit.models.compute import for_workers, one_thread
from epic_kit.models.learners import Compute, Learner

LOOK_S = 0.5  # between looks at the progress
ESTIMATE_AFTER_S = 3.0
CHECKPOINTS = f"checkpoint_{16 * '[0-9a-f]'}.safetensors"  # and not the members of a model of that name


@dataclass(frozen=True)
class Job:
    """One task of one run."""

    run: Run
    task: Task
    compute: Compute  # with its device chosen
    members: int
    keeps_sample: bool = False
    outputs: dict[str, Outputs] = field(default_factory=dict)  # of the learners that have been asked already

    @property
    def folder(self) -> Path:
        return self.run.folder / self.task.id

    @property
    def wide(self) -> bool:
        return any(each.wide for each in self.run.learners)


def train_jobs(jobs: Sequence[Job], processes: int) -> None:
    """Finish every job. Each one's predictions are the same however many `processes` there are."""
    with _watched(jobs):
        pooled = []
        for own in grouped(jobs, lambda job: job.run.folder).values():
            if own[0].compute.device != "cuda" and not own[0].wide:
                pooled += own
            elif own[0].compute.device == "cuda" and own[0].run.settings.inputs == "tracks":
                pooled += _with_networks(own)
            else:
                for job in own:
                    _finish(job)
        if processes > 1 and len(pooled) > 1:
            pooled, processes = _for_workers(pooled, processes)
        for _ in in_parallel(_finish_on_one_thread, pooled, processes=processes):
            pass


def _for_workers(jobs: list[Job], processes: int) -> tuple[list[Job], int]:
    runs = {job.run.folder: job.run for job in jobs}
    sent = {folder: for_workers(run.learners) for folder, run in runs.items()}
    if not all(sent.values()):
        return jobs, 1
    return [replace(job, run=replace(job.run, learners=sent[job.run.folder])) for job in jobs], processes


def _with_networks(jobs: Sequence[Job]) -> list[Job]:
    """Train the networks of one run's jobs together, in this process. What is left needs no GPU."""
    run, plans = jobs[0].run, [Plan(job.task, job.run.settings) for job in jobs]
    outputs: list[dict[str, Outputs]] = [{} for _ in jobs]
    for learner in (learner for learner in run.learners if learner.kind != "regressor"):
        model = learner.model(len(run.targets), jobs[0].compute)
        model.fit([member for plan in plans for member in plan.members(learner, run.folder / plan.task.id)])
        for own, plan in zip(outputs, plans, strict=True):
            own[learner.name] = outputs_of(plan, learner, model, run.folder / plan.task.id)
    return [replace(job, outputs=own) for job, own in zip(jobs, outputs, strict=True)]


def _finish_on_one_thread(job: Job) -> None:
    for learner in _waiting(job):  # a limit reaches only the libraries that are loaded
        learner.model(len(job.run.targets), job.compute)
    with one_thread():
        _finish(job)


def _finish(job: Job) -> None:
    plan, outputs = Plan(job.task, job.run.settings), dict(job.outputs)
    for learner in _waiting(job):
        model = learner.model(len(job.run.targets), job.compute)
        model.fit(plan.members(learner, job.folder))
        outputs[learner.name] = outputs_of(plan, learner, model, job.folder)
    if job.keeps_sample:
        sample.save(plan, job.folder)
    evaluate(plan, job.run.learners, outputs).save(job.run.outcome_path(job.task.id))
    for unused in job.folder.glob(CHECKPOINTS):
        unused.unlink()


def _waiting(job: Job) -> list[Learner]:
    """A user's own come first, so that a mistake in one shows at once."""
    return sorted((each for each in job.run.learners if each.name not in job.outputs), key=lambda x: bool(x.built_in))


@contextmanager
def _watched(jobs: Sequence[Job]) -> Iterator[None]:
    """Show the progress, and soon the time that is left, from the files that the members write in any process."""
    steps = {
        learner.path(job.folder, member): learner.settings.steps
        for job in jobs
        for learner in job.run.learners
        for member in range(job.members)
    }
    finished = threading.Event()

    def watch() -> None:
        done = _progress(steps)
        since: tuple[float, float] | None = None  # the first step is slow, so the clock starts after it
        estimated = False
        advance(done)
        while not finished.wait(LOOK_S):
            before, done, now = done, _progress(steps), time.monotonic()
            advance(done - before)
            if done > before and since is None:
                since = now, done
            elif done > before and since and not estimated and now - since[0] >= ESTIMATE_AFTER_S:
                left_s = (now - since[0]) * (len(steps) - done) / max(done - since[1], 1e-9)
                log.info("At this pace training will take about %s more.", _duration(left_s))
                estimated = True

    with progress("Training", len(steps)) as advance:
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _progress(steps: dict[Path, int]) -> float:
    """In members."""
    done = 0.0
    for path, total in steps.items():
        if path.exists():
            done += 1
        elif (journal := path.with_suffix(".jsonl")).exists():
            done += journal.read_bytes().count(b"\n") / total
    return done


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
