"""A run's predictions beside the truth, on its validation trials or its test trials, in the targets' own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from epic_kit.core import metrics
from epic_kit.core.errors import EpicError
from epic_kit.core.trials import Targets
from epic_kit.evaluation.outcome import Outcome, Traces
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.task import group_of
from epic_kit.models.predictions import BasePredictions, Stage, resampled

Key = tuple[str, str]  # a task's id and a trial's name
Labels = Mapping[Key, tuple[np.ndarray, np.ndarray]]  # times [rows] and ratings [rows, targets]


@dataclass(frozen=True)
class Results:
    """Trials laid end to end."""

    tasks: np.ndarray  # [trials]
    names: np.ndarray
    subjects: np.ndarray
    stimuli: np.ndarray
    units: np.ndarray  # the subject or the stimulus, whichever the task holds out: an interval resamples these
    starts: np.ndarray  # [trials] each one's first row
    time_ms: np.ndarray  # [rows]
    truth: np.ndarray  # [rows, targets]
    stages: dict[Stage, np.ndarray]  # [rows, targets], for the run's stages and the control
    spread: np.ndarray | None  # the members' standard deviation in the final stage; validation has one member only
    pooled: bool  # whether all a group's trials count the same, as in a study, or all its tasks
    targets: Targets

    @cached_property
    def groups(self) -> np.ndarray:
        return np.array([group_of(task) for task in self.tasks])

    @cached_property
    def shares(self) -> np.ndarray:
        """[trials]: each one's share of the mean."""
        return metrics.shares(self.groups, self.groups if self.pooled else self.tasks)

    @property
    def keys(self) -> list[Key]:
        return list(zip(self.tasks.tolist(), self.names.tolist(), strict=True))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.time_ms))

    @property
    def one_scale(self) -> bool:
        """Whether all the targets' scales are equally long, so that their errors can be averaged as they are."""
        return bool(np.allclose(self.targets.unit, self.targets.unit[0], atol=0))

    @property
    def measure(self) -> str:
        """The name of `errors`."""
        return "RMSE" if self.one_scale else "RMSE in % of the scale"

    def errors(self, stage: Stage) -> np.ndarray:
        """`rmse`, fit to be averaged over the targets: on unlike scales, in percent of each one's length."""
        return self.rmse(stage) * (1 if self.one_scale else 100 / np.ptp([*self.targets.ranges.values()], axis=1))

    def rmse(self, stage: Stage) -> np.ndarray:
        """[trials, targets]"""
        return metrics.rmse(self.stages[stage], self.truth, self.starts)

    def ccc(self, stage: Stage) -> np.ndarray:
        """[trials, targets], within each trial. Flat ratings have no course to follow, so they give 0."""
        moves = np.maximum.reduceat(self.truth, self.starts) > np.minimum.reduceat(self.truth, self.starts)
        return np.where(moves, metrics.ccc(self.stages[stage], self.truth, self.starts), 0)

    def mean(self, values: np.ndarray, group: str | None = None) -> float:
        """Of `values` [trials, targets], over one group of tasks or all."""
        rows, share = self._within(group)
        return float(share @ values[rows].mean(1))

    def interval(self, values: np.ndarray, group: str | None = None, lowest: float = -np.inf) -> metrics.Interval:
        """A 95% interval for `mean`. Resampling few units understates the doubt, so it is widened as Student's is."""
        bounds, total = np.zeros(2), self.shares.sum() if group is None else self.shares[self.groups == group].sum()
        for each in np.unique(self.groups) if group is None else [group]:
            rows, share = self._within(each)
            if (narrow := metrics.interval(values[rows].mean(1), share, self.groups[rows], self.units[rows])) is None:
                return None
            units, middle, tail = len(set(self.units[rows])), self.mean(values, each), (1 + metrics.LEVEL) / 2
            wider = stdtrit(units - 1, tail) / ndtri(tail) * np.sqrt(units / (units - 1))
            bounds += self.shares[rows].sum() / total * (middle + wider * (np.array(narrow) - middle))
        return max(float(bounds[0]), lowest), float(bounds[1])

    def traces(self, rows: np.ndarray) -> dict[Key, tuple[np.ndarray, np.ndarray]]:
        """Each trial's times, and its part of `rows`."""
        parts = (np.split(array, self.starts[1:]) for array in (self.time_ms, rows))
        return dict(zip(self.keys, zip(*parts, strict=True), strict=True))

    def at(self, times: Mapping[Key, np.ndarray]) -> "Results":
        """Only these trials, in this order, interpolated to these times."""
        place = {key: number for number, key in enumerate(self.keys)}
        trials, own_ms = [place[key] for key in times], np.split(self.time_ms, self.starts[1:])
        rows = np.concatenate([self.starts[n] + np.arange(len(own_ms[n])) for n in trials])
        columns = np.stack([self.truth, *self.stages.values()])[:, rows]
        truth, *stages = resampled(columns, [own_ms[n] for n in trials], list(times.values()))
        return replace(
            self,
            **{name: getattr(self, name)[trials] for name in ("tasks", "names", "subjects", "stimuli", "units")},
            starts=np.cumsum([0, *map(len, times.values())])[:-1],
            time_ms=np.concatenate(list(times.values())),
            truth=truth,
            stages=dict(zip(self.stages, stages, strict=True)),
            spread=None,
        )

    def _within(self, group: str | None) -> tuple[np.ndarray, np.ndarray]:
        rows = np.ones(len(self.groups), bool) if group is None else self.groups == group
        return rows, self.shares[rows] / self.shares[rows].sum()


def on_validation(run: Run, outcomes: Mapping[str, Outcome]) -> Results:
    """Each trial is predicted by the members that did not see it, with weights fitted on the other splits."""
    parts = []
    for task, outcome in outcomes.items():
        for held, weights in zip(outcome.held, outcome.held_weights, strict=True):
            columns = [held.labels, *(held.predict(stage, weights) for stage in _stages(run))]
            rows = held.by_trial(np.hstack([run.targets.rated(column) for column in columns]))
            parts.append(
                (task, held, {name: (times, rows[name]) for name, times in held.by_trial(held.time_ms).items()})
            )
    return _joined(run, outcomes, parts)


def on_test(run: Run, outcomes: Mapping[str, Outcome], labels: Labels | None = None) -> Results:
    """On the test trials that `labels` has times and ratings for; by default on a study's own."""
    if labels is None:
        labels = {(task, n): (own.templates[n], own.truth[n]) for task, own in outcomes.items() for n in own.truth}
    if unknown := [key for key in labels if key[0] in outcomes and key[1] not in outcomes[key[0]].templates]:
        raise EpicError(f"The run in {run.folder} has no prediction for {'/'.join(unknown[0])}.")
    parts = []
    for task, outcome in outcomes.items():
        test, weights, rated = outcome.test, outcome.weights, run.targets.rated
        spread = np.std([rated(test.predict(run.final_stage, weights, member)) for member in range(test.members)], 0)
        columns = [*(rated(test.predict(stage, weights)) for stage in _stages(run)), spread]
        traces = {}
        for name, (time_ms, rows) in outcome.test_traces(np.hstack(columns)).items():
            if (task, name) in labels:
                true_ms, true = labels[task, name]
                if true_ms.shape != time_ms.shape or np.abs(true_ms - time_ms).max() > metrics.TIME_TOLERANCE_MS:
                    raise EpicError(f"The prediction for {task}/{name} has other times than its labels.")
                traces[name] = time_ms, np.hstack([true, rows])
        parts.append((task, test, traces))
    if not any(traces for *_, traces in parts):
        raise EpicError(f"There are no labels for the test trials of the run in {run.folder}.")
    return _joined(run, outcomes, parts)


def final_traces(run: Run, outcome: Outcome, stage: Stage | None = None) -> Traces:
    """What a run says about a task's test trials, by default in its final stage."""
    return outcome.test_traces(run.targets.rated(outcome.test.predict(stage or run.final_stage, outcome.weights)))


def _stages(run: Run) -> list[Stage]:
    return [*run.stages, "control"]


def _joined(run: Run, outcomes: Mapping[str, Outcome], parts: Sequence[tuple[str, BasePredictions, Traces]]) -> Results:
    """Each trace's columns are the truth, the stages and perhaps the spread."""
    ids: list[tuple[str, ...]] = []
    traces: list[tuple[np.ndarray, np.ndarray]] = []
    for task, trials, own in parts:
        units = blend.units_of(trials) if (blend := outcomes[task].blend) else trials.subjects
        known = zip(trials.names, trials.subjects, trials.stimuli, units, strict=True)
        ids += [(task, *row) for row in known if row[0] in own]
        traces += own.values()
    time_ms, rows = (np.concatenate(part) for part in zip(*traces, strict=True))
    rows = np.asfortranarray(rows)  # every score sums down columns
    truth, *columns = np.hsplit(rows, rows.shape[1] // len(run.targets))
    stages = dict(zip(_stages(run), columns, strict=False))
    starts = np.cumsum([0, *(len(times) for times, _ in traces[:-1])])
    tasks, names, subjects, stimuli, units = np.transpose(ids)
    spread = columns[-1] if len(columns) > len(stages) else None
    return Results(
        tasks, names, subjects, stimuli, units, starts, time_ms, truth, stages, spread, run.is_study, run.targets
    )
