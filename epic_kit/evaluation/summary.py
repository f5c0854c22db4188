"""Where a run's score comes from: each stage's error, what it gains, and what to beware of."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from epic_kit.core import metrics
from epic_kit.core.clips import grouped
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.task import group_of
from epic_kit.models.predictions import BASELINE, Stage

Table = tuple[list[str], list[list[str]]]  # a header, and rows of text

NOTHING = 0.001  # a smaller change of RMSE, as a share of the scale's half, is not worth the name
TITLES: dict[Stage, str] = {
    "constant": "Constant",
    "anchor": "Anchor alone",
    "network": "With learners",
    "cohort": "With cohort",
    "physiology": "Physiology alone",
    "control": "Control",
}
SOURCES: dict[Stage, str] = {
    "anchor": "the anchor",
    "network": "adding the learners",
    "cohort": "adding the cohort",
    "physiology": "physiology alone",
}


@dataclass(frozen=True)
class Gain:
    """How far a stage's RMSE lies below that of the stage before it, or for physiology alone below the control's."""

    rmse: float
    interval: metrics.Interval

    def __str__(self) -> str:
        return f"{self.rmse:.3f}" + (" (95% interval {:.3f} to {:.3f})".format(*self.interval) if self.interval else "")


@dataclass(frozen=True)
class Summary:
    """Its keys are the scenarios' numbers, or what a study holds out."""

    rmse: dict[int | str, dict[Stage, float]]
    gains: dict[int | str, dict[Stage, Gain]]
    headline: list[str]  # at most two lines
    notes: list[str]  # those, and the rest
    header: list[str]
    rows: list[list[str]]

    def table(self) -> Table:
        return self.header, self.rows


def summarise(run: Run, outcomes: Mapping[str, Outcome], results: Results) -> Summary:
    errors = {stage: results.rmse(stage) for stage in results.stages}
    changes = {stage: errors[BASELINE[stage]] - errors[stage] for stage in run.stages if stage in BASELINE}
    groups = list(dict.fromkeys(results.groups.tolist()))

    def gain(stage: Stage, group: str | None = None) -> Gain:
        return Gain(results.mean(changes[stage], group), results.interval(changes[stage], group))

    rmse = {key_of(group): {stage: results.mean(errors[stage], group) for stage in run.stages} for group in groups}
    gains = {key_of(group): {stage: gain(stage, group) for stage in changes} for group in groups}
    nothing = NOTHING * float(np.ptp([*run.targets.ranges.values()], axis=1).mean() / 2)

    def places(stage: Stage, low: float, high: float) -> str:
        found = [key for key, own in gains.items() if low <= own[stage].rmse < high]
        where = "" if run.is_study else f" in scenario {', '.join(map(str, found))}"
        return f"{where}." if found else ""

    hurts, idle = (
        [f"{SOURCES[stage].capitalize()} {verb}{where}" for stage in changes if (where := places(stage, *span))]
        for verb, span in (("hurts", (-np.inf, -nothing)), ("gains nothing", (-nothing, nothing)))
    )
    doubted = {task: own.doubts for task, own in outcomes.items() if own.doubts}
    doubts = [f"Physiology was set aside in part in {task}: {'; '.join(own)}." for task, own in doubted.items()]
    more = [f"That is the first of {len(doubts)} such folds."] if len(doubts) > 1 else []
    headline = [f"Physiology alone lowers the RMSE by {gain('physiology')} against a control without information."]
    if warnings := doubts[:1] + more + hurts:
        headline.append(" ".join(warnings))
    notes = headline[:1] + hurts + idle + doubts
    if run.settings.uses_cohort:
        firsts = {group: outcomes[tasks[0]] for group, tasks in grouped(outcomes, group_of).items()}
        notes += [f"{title_of(group)}: {own.caveat}." for group, own in firsts.items() if own.caveat]
    table = _by_stage(run, results) if run.is_study else stage_table(run, rmse)
    return Summary(rmse, gains, headline, notes, *table)


def key_of(group: str) -> int | str:
    number = group.rpartition("_")[2]
    return int(number) if number.isdecimal() else group


def title_of(group: str) -> str:
    return group.replace("_", " ").capitalize()


def stage_title(run: Run, stage: Stage) -> str:
    neutral = set(run.targets.neutral.tolist())
    return TITLES[stage] + (f" {neutral.pop():g}" if stage == "constant" and len(neutral) == 1 else "")


def stage_table(run: Run, rmse: Mapping[int | str, Mapping[Stage, float]]) -> Table:
    """A row for each scenario, and one for the mean of several."""
    rows = {str(key): [own[stage] for stage in run.stages] for key, own in rmse.items()}
    if len(rows) > 1:
        rows["Mean"] = np.mean([*rows.values()], axis=0).tolist()
    cells = [[name, *(f"{value:.3f}" for value in values)] for name, values in rows.items()]
    return ["Scenario", *(stage_title(run, stage) for stage in run.stages)], cells


def _by_stage(run: Run, results: Results) -> Table:
    """A row for each stage. Targets on one scale are averaged; others each have their own rows."""
    names, alike = run.targets.names, len(set(run.targets.ranges.values())) == 1
    blocks = {"": list(range(len(names)))} if alike else {f"{name}: ": [place] for place, name in enumerate(names)}
    singly = list(range(len(names))) if alike and len(names) > 1 else []
    moves = len(results.time_ms) > len(results.starts)  # one rating per trial has no course to follow
    lengths = np.diff(results.starts, append=len(results.time_ms))
    rows = []
    for prefix, columns in blocks.items():
        for stage in results.stages:
            errors, predicted = results.rmse(stage), results.stages[stage]
            interval = results.interval(errors[:, columns])
            within = np.where(lengths[:, None] > 1, results.ccc(stage), 0)
            rows.append(
                [
                    prefix + stage_title(run, stage),
                    f"{results.mean(errors[:, columns]):.3f}",
                    "{:.3f} to {:.3f}".format(*interval) if interval else "-",
                    f"{results.mean(within[:, columns]):z.3f}" if moves else "-",
                    f"{metrics.ccc(predicted, results.truth)[columns].mean():z.3f}",
                    *(f"{results.mean(errors[:, [place]]):.3f}" for place in singly),
                ]
            )
    header = ["Stage", "RMSE", "95% interval", "CCC within trials", "CCC pooled"]
    return header + [f"RMSE of {names[place]}" for place in singly], rows
