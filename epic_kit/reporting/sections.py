"""What the report says about one run: its finding, tables and figures."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epic_kit.competition.leaderboard import ENTRIES, Board, board_for
from epic_kit.core.clips import grouped
from epic_kit.core.errors import EpicError
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.summary import TITLES, Gain, Summary, Table, span, stage_title, summarise, title_of
from epic_kit.evaluation.task import group_of
from epic_kit.io.health import DEAD, Health
from epic_kit.models import predictions
from epic_kit.models.predictions import BASELINE, Stage
from epic_kit.reporting import charts
from epic_kit.reporting.charts import Chart
from epic_kit.reporting.runs import NamedRun

TERMS = {
    predictions.ANCHOR: "the anchor",
    predictions.COHORT: "the cohort's own estimate",
    predictions.MEAN: "the mean training rating",
    predictions.GIVE_WAY: "the share that the anchor gives up",
    "typical": "the typical course of any stimulus",
    "level": "the stimulus's level",
    "leaning": "the subject's leaning",
}
ENDINGS = {
    predictions.OWN: ", for the person",
    predictions.SHARED: ", for the cohort",
    predictions.DIRECT: ": its rating",
    predictions.RESIDUAL: ": its correction",
}


@dataclass(frozen=True)
class Sections:
    """Where a run has a test, its sections are about that, and otherwise about its validation."""

    named: NamedRun
    prefix: str = ""  # of its figures' names

    @property
    def results(self) -> Results:
        return self.named.test if self.named.has_test else self.named.validation

    @property
    def place(self) -> str:
        return self.named.place(self.named.has_test)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.named.run, self.named.outcomes, self.results)

    @cached_property
    def validation(self) -> Summary:
        return summarise(self.named.run, self.named.outcomes, self.named.validation)

    @property
    def groups(self) -> dict[str, list[str]]:
        return grouped(self.named.outcomes, group_of)

    @property
    def scored(self) -> list[str]:
        """The groups that there are labels for."""
        return list(dict.fromkeys(self.results.groups.tolist()))

    @cached_property
    def errors(self) -> dict[Stage, np.ndarray]:
        return {stage: self.results.errors(stage) for stage in self.results.stages}

    def rmse(self, stage: Stage | None = None, group: str | None = None) -> float:
        return self.results.mean(self.errors[stage or self.named.run.final_stage], group)

    def gain(self, stage: Stage, over: Stage, group: str | None = None) -> Gain:
        return Gain.of(self.results, self.errors[over] - self.errors[stage], group)

    @property
    def finding(self) -> str:
        """The score, and whether the body's signals have added to what ratings alone give."""
        run = self.named.run

        def against(stage: Stage) -> str:
            gain = self.gain(run.final_stage, stage)
            verdict = "better than" if gain.rmse > 0 else "worse than"
            clear = gain.clear and f"{gain.rmse:z.3f}" != "0.000"
            return f"{verdict if clear else 'not clearly different from'} the {self.rmse(stage):.3f}"

        anchor = f", and {against('anchor')} of the anchor, which uses no body signal" if run.settings.anchor else ""
        return (
            f"{self.place.capitalize()} the {self.results.measure} is {self.rmse():.3f}. That is {against('constant')} "
            f"of always answering neutral{anchor}."
        )

    @property
    def interval(self) -> str:
        return span(self.results.interval(self.errors[self.named.run.final_stage], lowest=0))

    @property
    def board(self) -> Board | None:
        """The leaderboard, if the labels are those that it was scored on."""
        if self.named.labels is None:
            return None
        constant = {int(key): own["constant"] for key, own in self.summary.rmse.items()}
        return board_for(constant, len(self.results.names))

    def leaderboard(self, board: Board) -> Table:
        ours = {int(key): own[self.named.run.final_stage] for key, own in self.summary.rmse.items()}
        rows = [("This run", [*ours.values(), self.rmse()])]
        for entry, theirs in zip(ENTRIES, board.scores, strict=True):
            chosen = [theirs[scenario - 1] for scenario in ours]
            rows.append((entry, [*chosen, theirs[-1] if len(chosen) == 4 else float(np.mean(chosen))]))
        header = ["Entry", *(f"Scenario {number}" for number in ours), "Mean"]
        return header, [[name, *(f"{value:.3f}" for value in row)] for name, row in rows]

    @property
    def steps(self) -> list[Stage]:
        """The stages that are measured against another, the control among them."""
        stages = [stage for stage in self.named.run.stages if stage in BASELINE]
        return [*stages[:-1], "control", stages[-1]]

    def gains(self) -> Table:
        several = self.scored if len(self.scored) > 1 else []
        rows = []
        for stage in self.steps:
            for group in (None, *several):
                gain = self.gain(stage, BASELINE[stage], group)
                name = f"in {title_of(group).lower()}" if group else f"{TITLES[stage]}, over {_before(stage)}"
                rows.append([name, f"{self.rmse(stage, group):.3f}", f"{gain.rmse:+z.3f}", span(gain.interval)])
        return ["Stage", self.results.measure, "Gain", "95% interval"], rows

    def gains_chart(self) -> Chart:
        gains = {stage_title(self.named.run, stage): self.gain(stage, BASELINE[stage]) for stage in self.steps}
        return charts.intervals(f"{self.prefix}gains", "What each stage gains", self.results.measure, gains)

    def weights(self) -> dict[str, Table]:
        """By stage: each source's weight for each target, averaged over a group's folds. Unused ones are left out."""
        tables, targets = {}, self.named.run.targets.names
        for stage in (stage for stage in self.steps if stage != "control"):
            columns = [
                [self.named.outcomes[task].weights.get(stage, {}) for task in tasks] for tasks in self.groups.values()
            ]
            rows = []
            for term in dict.fromkeys(term for folds in columns for fold in folds for term in fold):
                found = [[fold[term] for fold in folds if term in fold] for folds in columns]
                if not any(np.any(own) for own in found):
                    continue
                cells = [" / ".join(f"{weight:z.2f}" for weight in np.mean(own, 0)) if own else "-" for own in found]
                rows.append([_in_words(term), *cells])
            titles = [" / ".join(targets)] if self.named.run.is_study else map(title_of, self.groups)
            tables[TITLES[stage]] = ["Source", *titles], rows
        return tables

    def curves(self) -> Iterator[Chart]:
        """For each network and each group of tasks."""
        run = self.named.run
        for learner in (learner for learner in run.learners if learner.kind != "regressor"):
            for group, tasks in self.groups.items():
                losses = {}
                for task in tasks:
                    for member in range(len(self.named.outcomes[task].held)):
                        path = learner.path(run.folder / task, member).with_suffix(".jsonl")
                        try:
                            lines = path.read_bytes().splitlines() if path.exists() else []
                            losses[task, member] = np.array([json.loads(line)["loss"] for line in lines], float)
                        except (ValueError, KeyError, TypeError) as error:
                            message = f"{path} is damaged ({error!r}). Delete it to leave its curve out."
                            raise EpicError(message) from None
                if losses := {member: loss for member, loss in losses.items() if len(loss)}:
                    name = self._name(f"learning_{learner.name}", group)
                    yield charts.learning_curves(name, f"{learner.name}, {self._title(group).lower()}", losses)

    def errors_by(self, kind: str) -> Iterator[Chart]:
        for group in self.scored:
            name, final = self._name(f"errors_by_{kind}", group), self.named.run.final_stage
            yield charts.errors_by(name, self._title(group), self.results, final, group, kind)

    def agreements(self) -> Iterator[Chart]:
        for place in range(len(self.results.targets)):
            name = f"{self.prefix}agreement_target_{place + 1}"
            yield charts.agreement(name, self.results, self.named.run.final_stage, place)

    def traces(self) -> Iterator[Chart]:
        """Of the best, the median and the worst trial among those that were rated more than once."""
        results, final = self.results, self.named.run.final_stage
        errors = self.errors[final].mean(1)
        order = [trial for trial in np.argsort(errors).tolist() if results.lengths[trial] > 1]
        picks = {"best": order[0], "median": order[len(order) // 2], "worst": order[-1]} if order else {}
        for rank, trial in picks.items():
            who = f"subject {results.subjects[trial]}, stimulus {results.stimuli[trial]}"
            which = who if results.pooled else f"{results.tasks[trial]}/{results.names[trial]}"
            title = f"The {rank} trial: {results.measure} {errors[trial]:.2f}\n{which}"
            yield charts.trace(f"{self.prefix}trace_{rank}", title, results, final, trial)

    @cached_property
    def gaps(self) -> dict[str, dict[str, float]]:
        """By recording and sensor. A run of format 1 has none."""
        run = self.named.run
        return {
            name if run.is_study else f"{task}/{name}": shares
            for task in self.named.outcomes
            for name, shares in run.data_record(task)["gaps"].items()
        }

    def quality(self) -> tuple[Table, list[str], Chart]:
        """A row for each sensor, sentences that name the dead ones, and every recording's share."""
        health = Health.of(self.gaps)
        shares = {s: {name: own[s] for name, own in self.gaps.items() if s in own} for s in health.gaps}
        dead = {sensor: sum(share >= DEAD for share in own.values()) for sensor, own in shares.items()}
        rows = [
            [sensor, f"{health.gaps[sensor]:.1%}", f"{max(own.values()):.1%}", f"{dead[sensor]} of {len(own)}"]
            for sensor, own in shares.items()
        ]
        table = ["Sensor", "Gaps", "At worst", "Dead in"], rows
        return table, health.faults + health.warnings, charts.gaps(f"{self.prefix}signal_quality", shares)

    def _name(self, figure: str, group: str) -> str:
        return self.prefix + (figure if self.named.run.is_study else f"{figure}_{group}")

    def _title(self, group: str) -> str:
        return f"Holding out {group}" if self.named.run.is_study else title_of(group)


def _before(stage: Stage) -> str:
    return {"network": "the learners"}.get(BASELINE[stage], f"the {BASELINE[stage]}")


def _in_words(term: str) -> str:
    for ending, words in ENDINGS.items():
        term = term.replace(ending, words)
    return TERMS.get(term, term)
