"""Where a run's score comes from: each stage's error, what it gains, and what to beware of."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
    "anchor": "The anchor",
    "network": "Adding the learners",
    "cohort": "Adding the cohort",
    "physiology": "Physiology alone",
}

ADDED: dict[Stage, str] = {"network": "the learners", "cohort": "the cohort"}


@dataclass(frozen=True)
class Gain:
    """How far a stage's RMSE lies below that of the stage before it, or for physiology alone below the control's."""

    rmse: float
    interval: metrics.Interval

    @classmethod
    def of(cls, results: Results, changes: np.ndarray, group: str | None = None) -> "Gain":
        """From each trial's change, [trials, targets]."""
        return cls(results.mean(changes, group), results.interval(changes, group))

    @property
    def clear(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    def __neg__(self) -> "Gain":
        return Gain(-self.rmse, self.interval and (-self.interval[1], -self.interval[0]))

    def __str__(self) -> str:
        return f"{self.rmse:z.3f}" + (f" (95% interval {span(self.interval)})" if self.interval else "")


@dataclass(frozen=True)
class Summary:
    """Its keys are the scenarios' numbers, or what a study holds out. Its numbers are those of `Results.errors`."""

    rmse: dict[int | str, dict[Stage, float]]
    gains: dict[int | str, dict[Stage, Gain]]
    headline: list[str]  # what physiology is worth, and perhaps a line with the gravest warnings
    notes: list[str]  # the same, with every warning
    header: list[str]
    rows: list[list[str]]

    def table(self) -> Table:
        return self.header, self.rows


def summarise(run: Run, outcomes: Mapping[str, Outcome], results: Results) -> Summary:
    errors = {stage: results.errors(stage) for stage in results.stages}
    changes = {stage: errors[BASELINE[stage]] - errors[stage] for stage in run.stages if stage in BASELINE}
    groups = list(dict.fromkeys(results.groups.tolist()))
    rmse = {key_of(group): {stage: results.mean(errors[stage], group) for stage in run.stages} for group in groups}
    gains = {key_of(group): {stage: Gain.of(results, changes[stage], group) for stage in changes} for group in groups}
    nothing = NOTHING * (float(np.ptp([*run.targets.ranges.values()], axis=1)[0]) if results.one_scale else 100) / 2

    def sentences(verb: str, low: float, high: float) -> dict[Stage, str]:
        """For each stage whose gain lies in this span somewhere."""
        found = {stage: [key for key, own in gains.items() if low <= own[stage].rmse < high] for stage in changes}
        return {
            stage: f"{SOURCES[stage]} {verb}{_where(run, keys, len(groups))}." for stage, keys in found.items() if keys
        }

    hurts, idle = sentences("hurts", -np.inf, -nothing), sentences("gains nothing", -nothing, nothing)
    doubted = {task: own for task, own in outcomes.items() if own.doubts}
    unused = _unused(run, outcomes)
    alone = Gain.of(results, changes["physiology"])
    finding = _finding(alone, results.measure, nothing)
    if not all("control" in own.weights for own in outcomes.values()):
        finding = f"This run has no control. Over the constant, physiology alone gains {alone}."
    elif alone.rmse > nothing and (over_constant := results.mean(errors["constant"] - errors["physiology"])) < -nothing:
        finding += " The constant is better than both."
    elif alone.rmse > nothing and over_constant < 0.8 * alone.rmse:
        finding += f" Over the constant it gains only {over_constant:z.3f}."
    if alone.rmse < -nothing and len(groups) == 1:  # the finding says so already
        del hurts["physiology"]
    notes = [finding, *hurts.values(), *idle.values(), *unused]
    notes += [f"Physiology was set aside in part in {task}: {'; '.join(own.doubts)}." for task, own in doubted.items()]
    if run.settings.uses_cohort:
        firsts = {group: outcomes[tasks[0]] for group, tasks in grouped(outcomes, group_of).items()}
        notes += [f"{title_of(group)}: {own.caveat}." for group, own in firsts.items() if own.caveat]

    warnings = [hurts[min(hurts, key=lambda stage: min(own[stage].rmse for own in gains.values()))]] if hurts else []
    if doubted:
        why = min(doubted.values(), key=lambda own: own.test.trust.mean()).doubts[-1].partition(", so ")[0]
        most = "" if len(doubted) == 1 else " in the worst,"
        warnings.append(f"Physiology counts less in {len(doubted)} of {len(outcomes)} folds:{most} {why}.")
    warnings += unused[:1] if len(warnings) < 2 else []
    headline = [finding, " ".join(warnings)] if warnings else [finding]
    table = _by_stage(run, results) if run.is_study else stage_table(run, rmse)
    return Summary(rmse, gains, headline, notes, *table)


def _unused(run: Run, outcomes: Mapping[str, Outcome]) -> list[str]:
    """Sentences on the stages that change nothing in some folds, with the reason. The most folds come first."""
    found: Counter[tuple[str, str]] = Counter()
    for own in outcomes.values():
        held, idle = own.held[0], []
        for stage in (stage for stage in ADDED if stage in run.stages):
            if stage == "cohort" and not own.test.pooling.any():
                found[ADDED[stage], "too few test subjects share a stimulus"] += 1
            elif np.allclose(held.predict(stage, own.weights), held.predict(BASELINE[stage], own.weights)):
                idle.append(ADDED[stage])
        if idle:
            found[" and ".join(idle), "validation showed no clear gain"] += 1
    return [
        f"{what.capitalize()} got no weight in {count} of {len(outcomes)} folds, because {why}."
        for (what, why), count in found.most_common()
    ]


def _finding(gain: Gain, measure: str, nothing: float) -> str:
    """What physiology alone is worth, against the same model without information."""
    if gain.rmse < -nothing:
        return f"Physiology alone hurts: against a control, it raises the {measure} by {-gain}."
    if gain.rmse > nothing and gain.clear:
        return f"Physiology alone beats a control: it lowers the {measure} by {gain}."
    return f"Physiology alone is not clearly better than a control: it gains {gain}."


def _where(run: Run, keys: Sequence[int | str], scenarios: int) -> str:
    *others, last = map(str, keys)
    if run.is_study:
        return ""
    if not others:
        return f" in scenario {last}"
    return " in every scenario" if len(keys) == scenarios else f" in scenarios {', '.join(others)} and {last}"


def span(interval: metrics.Interval) -> str:
    return "{:z.3f} to {:z.3f}".format(*interval) if interval else "-"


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
    names, alike = run.targets.names, results.one_scale
    blocks = {"": list(range(len(names)))} if alike else {f"{name}: ": [place] for place, name in enumerate(names)}
    singly = list(range(len(names))) if alike and len(names) > 1 else []
    moves = len(results.time_ms) > len(results.starts)  # one rating per trial has no course to follow
    rows = []
    for prefix, columns in blocks.items():
        for stage in results.stages:
            errors, predicted = results.rmse(stage), results.stages[stage]
            rows.append(
                [
                    prefix + stage_title(run, stage),
                    f"{results.mean(errors[:, columns]):.3f}",
                    span(results.interval(errors[:, columns], lowest=0)),
                    f"{results.mean(results.ccc(stage)[:, columns]):z.3f}" if moves else "-",
                    f"{metrics.ccc(predicted, results.truth)[columns].mean():z.3f}",
                    *(f"{results.mean(errors[:, [place]]):.3f}" for place in singly),
                ]
            )
    header = ["Stage", "RMSE", "95% interval", "CCC within trials", "CCC pooled"]
    return header + [f"RMSE of {names[place]}" for place in singly], rows
