"""`report`: one self-contained page about a run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from epic_kit.competition.leaderboard import ENTRIES, board_for
from epic_kit.competition.submission import metric
from epic_kit.competition.submission.archive import Key
from epic_kit.competition.submission.score import Score, score_predictions
from epic_kit.core import metrics
from epic_kit.core.constants import DEFAULT_RUN
from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.results import on_validation
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.summary import stage_table, summarise
from epic_kit.reporting import charts
from epic_kit.reporting.results import Results, results_of


@dataclass(frozen=True)
class Report:
    path: Path
    score: Score  # on the labelled test files, or out of fold


def report(out: Path | str, run_dir: Path | str = DEFAULT_RUN, labels: Path | str | None = None) -> Report:
    """Write the page to `out`. It shows results on the test files in `labels`, or else out of fold."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise EpicError(f"The report is a web page: name a file that ends in .html, not {path}.")
    run = Run.open(Path(run_dir))
    outcomes, stages, final = run.outcomes(), run.stages, run.final_stage
    results = results_of(run, outcomes, Path(labels) if labels else None)
    scores = {stage: score_predictions(ratings, results.truth) for stage, ratings in results.stages.items()}
    by_stage = {stage: _by_scenario(score) for stage, score in scores.items()}
    score, ours, constant = scores[final], by_stage[final], by_stage["constant"]

    rows = [("This run", [*ours.values(), score.rmse]), ("Constant 5", [*constant.values(), score.constant_rmse])]
    board = board_for(constant, score.file_count) if labels else None
    for entry, theirs in zip(ENTRIES, board.scores if board else (), strict=False):
        chosen = [theirs[scenario - 1] for scenario in ours]
        rows.append((entry, [*chosen, theirs[-1] if len(chosen) == 4 else float(np.mean(chosen))]))

    validation = summarise(run, outcomes, on_validation(run, outcomes))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("epic_kit.reporting", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        run=run,
        name=run.folder.resolve().name,
        folds=list(outcomes),
        on_test=bool(labels),
        score=score,
        board=board,
        scores=(["", *(f"Scenario {n}" for n in ours), "Mean"], [[n, *(f"{v:.3f}" for v in row)] for n, row in rows]),
        test_stages=stage_table(run, {n: {stage: by_stage[stage][n] for stage in stages} for n in ours}),
        validation=validation,
        curves=charts.learning_curves(_losses(run, outcomes)),
        subjects=charts.errors_by(score.files, "subject"),
        videos=charts.errors_by(score.files, "video"),
        traces=charts.traces(results, results.stages[final], _examples(results, run)),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return Report(path, score)


def _by_scenario(score: Score) -> dict[int, float]:
    scenarios = dict.fromkeys(row.scenario for row in score.summary)
    return {n: metric.official_mean(metric.select(score.columns, scenario=n)) for n in scenarios}


def _examples(results: Results, run: Run) -> dict[str, Key]:
    predicted = results.stages[run.final_stage]
    errors = {key: metrics.rmse(predicted[key][1], true).mean() for key, (_, true) in results.truth.items()}
    order = sorted(errors, key=errors.__getitem__)
    picks = {"Best": order[0], "Median": order[len(order) // 2], "Worst": order[-1]}
    return {f"{title}, RMSE {errors[key]:.2f}": key for title, key in picks.items()}


def _losses(run: Run, outcomes: Mapping[str, Outcome]) -> dict[int, list[np.ndarray]]:
    losses: dict[int, list[np.ndarray]] = {}
    for task, outcome in outcomes.items():
        for path in (run.folder / task / f"member_{member}.jsonl" for member in range(len(outcome.held))):
            try:
                steps = [json.loads(line)["loss"] for line in path.read_bytes().splitlines()] if path.exists() else []
            except (ValueError, KeyError) as error:
                raise EpicError(f"{path} is damaged ({error!r}). Delete it to leave its curve out.") from None
            losses.setdefault(int(task[9]), []).extend([np.array(steps)] if steps else [])
    return losses
