"""`report`: one self-contained page about one or several runs, and its figures as files."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.score import Score, score_predictions
from epic_kit.core.constants import DEFAULT_RUN
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.reporting import charts
from epic_kit.reporting.charts import Chart
from epic_kit.reporting.comparison import RunComparison
from epic_kit.reporting.runs import Folders, folders_of, open_runs
from epic_kit.reporting.sections import Sections
from epic_kit.reporting.tables import as_csv, one_line


@dataclass(frozen=True)
class Report:
    path: Path
    score: Score | None  # the first run's official one, on the labelled test files or out of fold; None for a study
    finding: str  # with which the page begins
    figures: list[Path]  # the PDF files; each has a CSV file beside it


def report(
    out: Path | str,
    run_dir: Folders = DEFAULT_RUN,
    labels: Path | str | None = None,
    *,
    figures: Path | str | None = None,
    force: bool = False,
) -> Report:
    """Write the page on a run, or on a list of runs, to `out`; and into the folder `figures`, each as PDF and CSV.

    It shows a study's outer folds. For the competition it shows the test files in `labels`, or else validation.
    """
    path, folders = Path(out), folders_of(run_dir)
    if path.suffix.lower() not in (".html", ".htm"):
        raise EpicError(f"The report is a web page: name a file that ends in .html, not {path}.")
    if figures is not None and Path(figures).is_file():
        raise EpicError(f"{figures} is a file, and --figures names a folder.")
    inputs = [*folders, *([labels] if labels else [])]
    require_writable(path, inputs, force)
    named = open_runs(folders, labels)
    runs = [Sections(each, f"run_{place + 1}_" if named[1:] else "") for place, each in enumerate(named)]
    comparisons = [RunComparison.of(named, test) for test in (False, True)[: 1 + named[0].has_test] if named[1:]]
    finding = runs[0].finding
    if comparisons:
        finding = " ".join([*comparisons[0].findings(), *(each.findings()[0] for each in comparisons[1:])])
    page, shown = _rendered(runs, comparisons, finding)

    files = {}
    for chart in shown if figures is not None else ():
        files[Path(figures or "") / f"{chart.name}.pdf"] = chart.saved("pdf")
        files[Path(figures or "") / f"{chart.name}.csv"] = as_csv(chart.header, chart.rows).encode()
    files[path] = page.encode(errors="replace")
    for file in files:  # all or none
        require_writable(file, inputs, force)
    for file, content in files.items():
        with output(file, inputs, force) as scratch:
            scratch.write_bytes(content)
    return Report(path, _official(runs[0]), finding, [file for file in files if file.suffix == ".pdf"])


def _rendered(runs: Sequence[Sections], comparisons: Sequence[RunComparison], finding: str) -> tuple[str, list[Chart]]:
    """The page, and the figures that it has asked for."""
    shown = []

    def embedded(chart: Chart) -> str:
        shown.append(chart)
        return "data:image/svg+xml;base64," + base64.b64encode(chart.saved("svg")).decode()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("epic_kit.reporting", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"embedded": embedded, "differences": _differences, "one_line": one_line, "zip": zip}
    page = environment.get_template("page.html").render(runs=runs, comparisons=comparisons, finding=finding)
    return page, shown


def _differences(comparison: RunComparison) -> Iterable[Chart]:
    first, *others = comparison.runs
    name, label = "_".join(comparison.place.split()[1:]).removeprefix("the_"), "below 0 is better"
    title = f"{comparison.measure} {comparison.place}, less that of {first.name}"
    final = {row.name: row.final.difference for row in others}
    alone = {row.name: row.physiology.difference for row in others if row.physiology}
    yield charts.intervals(f"runs_{name}", title, label, final)
    yield charts.intervals(f"runs_{name}_physiology", f"From physiology alone: {title}", label, alone)


def _official(sections: Sections) -> Score | None:
    run, results = sections.named.run, sections.results
    if run.is_study:
        return None
    predicted, true = (
        {(FoldId.parse(task), name): trace for (task, name), trace in results.traces(rows).items()}
        for rows in (results.stages[run.final_stage], results.truth)
    )
    return score_predictions(predicted, true)
