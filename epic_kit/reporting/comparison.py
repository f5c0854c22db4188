"""`compare_runs`: one table of runs, with the baselines and each one's paired difference from the first."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.evaluation.comparison import differences, paired
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.summary import Gain, Table, span, title_of
from epic_kit.models.predictions import Stage
from epic_kit.reporting import tables
from epic_kit.reporting.runs import Folders, NamedRun, folders_of, open_runs

if TYPE_CHECKING:
    import pandas as pd

LISTED = 6  # settings, in one run's line of the notes
SHOWN = 0.0005  # a smaller difference reads 0.000


@dataclass(frozen=True)
class Entry:
    """An error, and how far it lies above the first run's on the same trials."""

    rmse: float
    difference: Gain

    def numbers(self, prefix: str = "") -> dict[str, float | None]:
        low, high = self.difference.interval or (None, None)
        own = {"rmse": self.rmse, "difference": self.difference.rmse, "low": low, "high": high}
        return {prefix + name: value for name, value in own.items()}


@dataclass(frozen=True)
class Row:
    name: str
    folder: Path | None  # None for a baseline
    final: Entry
    physiology: Entry | None
    parts: dict[str, float]  # the final RMSE in each of several scenarios, or of each of a study's several targets
    choices: dict[str, Any]  # those in which any two runs differ


@dataclass(frozen=True)
class RunComparison:
    rows: list[Row]  # the baselines, then the runs
    measure: str
    place: str
    trials: int
    left_out: int  # trials that only some of the runs have predicted

    @classmethod
    def of(cls, named: Sequence[NamedRun], test: bool = False) -> "RunComparison":
        if test and not named[0].has_test:
            raise EpicError("The competition's test labels are not in a run. Name their folder with --labels.")
        whole = [each.test if test else each.validation for each in named]
        results, runs = paired(whole), [each.run for each in named]
        first = results[0]

        def entry(own: Results, stage: Stage, against: Stage = runs[0].final_stage) -> Entry:
            errors = own.errors(stage)
            return Entry(first.mean(errors), Gain.of(first, errors - first.errors(against)))

        baselines: list[tuple[Results, Stage]] = [(first, "constant")]
        baselines += [(own, "anchor") for own in results if "anchor" in own.stages][:1]
        rows = [Row(stage, None, entry(own, stage), None, _parts(own, stage), {}) for own, stage in baselines]
        for each, own, choices in zip(named, results, differences(runs), strict=True):
            stage, alone = each.run.final_stage, entry(own, "physiology", "physiology")
            rows.append(Row(each.name, each.run.folder, entry(own, stage), alone, _parts(own, stage), choices))
        left_out = len({key for own in whole for key in own.keys}) - len(first.keys)
        return cls(rows, first.measure, named[0].place(test), len(first.keys), left_out)

    @property
    def runs(self) -> list[Row]:
        return [row for row in self.rows if row.folder]

    @property
    def title(self) -> str:
        return f"{self.measure} {self.place}, on {self.trials} trials, and its difference from {self.runs[0].name}"

    def table(self) -> Table:
        def cells(entry: Entry | None, first: bool) -> list[str]:
            if entry is None or first:
                return [f"{entry.rmse:.3f}" if entry else "", "", ""]
            return [f"{entry.rmse:.3f}", f"{entry.difference.rmse:+z.3f}", span(entry.difference.interval)]

        against = ["Difference", "95% interval"]
        rows = [
            [row.name, *cells(row.final, row is self.runs[0]), *cells(row.physiology, row is self.runs[0])]
            for row in self.rows
        ]
        return ["Run", self.measure, *against, "Physiology alone", *against], rows

    def parts(self) -> Table:
        rows = [[row.name, *(f"{rmse:.3f}" for rmse in row.parts.values())] for row in self.rows]
        return ["Run", *map(title_of, self.rows[0].parts)], rows

    def findings(self) -> list[str]:
        """Which runs can be told from the first: in the end, and from physiology alone. Nothing for a single run."""
        first, *others = self.runs

        def verdict(entries: dict[str, Entry | None]) -> str:
            apart = {name: e.difference for name, e in entries.items() if e and e.difference.clear}
            order = sorted(apart, key=lambda name: -abs(apart[name].rmse))
            better = [name for name in order if apart[name].rmse <= -SHOWN]
            worse = [name for name in order if apart[name].rmse >= SHOWN]
            if not better and not worse:
                return f"no run differs clearly from {first.name}."
            text = f"no run clearly beats {first.name}"
            if better:
                text = f"{_foremost(better, 'best')} beats {first.name} by {-apart[better[0]]}"
            return f"{text}; {_foremost(worse, 'worst')} trails it by {apart[worse[0]]}." if worse else f"{text}."

        sentences = [
            f"{self.place.capitalize()}, {verdict({row.name: row.final for row in others})}",
            f"From physiology alone, {verdict({row.name: row.physiology for row in others})}",
        ]
        return sentences if others else []

    def notes(self, most: int | None = LISTED) -> list[str]:
        """What each run does differently from the first, naming at `most` so many settings, and what was left out."""
        first, notes = self.runs[0], []
        for row in self.runs[1:]:
            own = [
                _change(key, value, first.choices[key])
                for key, value in row.choices.items()
                if value != first.choices[key]
            ]
            more = f" and {len(own) - most} more" if most and len(own) > most else ""
            notes.append(f"The run {row.name} has {', '.join(own[:most]) or 'the same settings'}{more}.")
        return notes + self.omissions()

    def omissions(self) -> list[str]:
        note = f"Left out {self.left_out} trials that only some of the runs were validated on."
        return [note] if self.left_out else []

    def records(self) -> list[dict[str, Any]]:
        """Every row has every column, with None where there is no value."""
        records = [
            {
                "run": row.name,
                **row.final.numbers(),
                **(row.physiology.numbers("physiology_") if row.physiology else {}),
            }
            | {f"rmse_{part}": rmse for part, rmse in row.parts.items()}
            | row.choices
            | {"folder": row.folder and str(row.folder)}
            for row in self.rows
        ]
        return [{column: record.get(column) for column in records[-1]} for record in records]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.records())
        return frame.astype(dict.fromkeys(["low", "high", "physiology_low", "physiology_high"], float))

    def to_json(self) -> str:
        facts = {"measure": self.measure, "scored": self.place, "trials": self.trials, "left_out": self.left_out}
        return json.dumps(facts | {"differing": list(self.runs[0].choices), "rows": self.records()}, indent=1) + "\n"

    def to_csv(self) -> str:
        records = self.records()
        return tables.as_csv(list(records[0]), [list(record.values()) for record in records])

    def to_markdown(self) -> str:
        return tables.as_markdown(*self.table(), [f"{self.title}.", *self.notes(None)])

    def to_latex(self) -> str:
        return tables.as_latex(*self.table(), [f"{self.title}.", *self.notes(None)])


FORMATS: dict[str, Callable[[RunComparison], str]] = {
    ".json": RunComparison.to_json,
    ".csv": RunComparison.to_csv,
    ".md": RunComparison.to_markdown,
    ".tex": RunComparison.to_latex,
}


def compare_runs(
    runs: Folders,
    labels: Path | str | None = None,
    *,
    test: bool = False,
    out: Path | str | None = None,
    force: bool = False,
) -> "pd.DataFrame":
    """A row for the constant, the anchor and each run, with its paired difference from the first run.

    The scores are those of validation. With `labels` they are those of the competition's test files, and with `test`
    those of a study's outer folds. `out` also gets the table: a .json, .csv, .md or .tex file.
    """
    return compared(runs, labels, test, out, force).frame()


def compared(
    runs: Folders, labels: Path | str | None, test: bool, out: Path | str | None, force: bool
) -> RunComparison:
    folders = folders_of(runs)
    inputs = [*folders, *([labels] if labels else [])]
    if out is not None:
        if Path(out).suffix.lower() not in FORMATS:
            raise EpicError(f"The ending of {out} must tell its format: one of {', '.join(FORMATS)}.")
        require_writable(out, inputs, force)
    comparison = RunComparison.of(open_runs(folders, labels), test or labels is not None)
    if out is not None:
        with output(out, inputs, force) as scratch:
            scratch.write_text(FORMATS[Path(out).suffix.lower()](comparison), encoding="utf-8")
    return comparison


def _change(key: str, value: Any, first: Any) -> str:
    if key == "channels" and set(own := value.split("+")) < set(first.split("+")):
        return f"channels without {'+'.join(name for name in first.split('+') if name not in own)}"
    return f"{key} = {value} (not {first})"


def _foremost(names: Sequence[str], superlative: str) -> str:
    return f"{names[0]}, the {superlative} of {len(names)} such runs," if names[1:] else names[0]


def _parts(results: Results, stage: Stage) -> dict[str, float]:
    rmse, groups = results.rmse(stage), list(dict.fromkeys(results.groups.tolist()))
    if results.pooled and len(results.targets) > 1:
        return {name: results.mean(rmse[:, [place]]) for place, name in enumerate(results.targets.names)}
    return {group: results.mean(rmse, group) for group in groups if len(groups) > 1}
