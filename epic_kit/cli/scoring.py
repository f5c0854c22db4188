"""`epic check` and `epic score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from epic_kit.cli.common import (
    DEFAULT_DATA,
    DataOrStudyOption,
    FoldOption,
    ScenarioOption,
    print_table,
    scenario_number,
)
from epic_kit.core.errors import EpicError

if TYPE_CHECKING:
    from epic_kit.competition.submission.score import Comparison, Score
    from epic_kit.competition.survey import Survey
    from epic_kit.study.survey import StudySurvey

app = typer.Typer()


@app.command()
def check(
    submission: Annotated[Path | None, typer.Argument(help="A zip or a folder. Leave out to check the data.")] = None,
    data: DataOrStudyOption = DEFAULT_DATA,
    scenario: ScenarioOption = "all",
    fold: FoldOption = None,
) -> None:
    """List every fault of a submission, or of the data itself: a study file, or the benchmark's folder.

    A submission is held against the data's test templates: name, paths, rows, times, finite values and range.
    """
    if submission is None or submission.suffix.lower() == ".toml":
        from epic_kit.jobs.survey import survey

        data = submission or data
        found = survey(data, scenario_number(scenario), fold)
        _print_survey(data, found)
        _conclude(data, found.faults, "no faults")
        return
    if data.is_file():
        raise EpicError(f"A study has no submissions. Check it with `epic check --data {data}`.")

    from epic_kit.competition.submission.check import check

    result = check(submission, data, scenario_number(scenario), fold)
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}")
    scenarios = f"scenario{'s' * (len(result.scenarios) > 1)} {', '.join(map(str, result.scenarios))}"
    _conclude(submission, result.faults, f"valid, {result.files} files in {scenarios}")


@app.command()
def score(
    submission: Annotated[Path, typer.Argument(help="A zip or a folder.")],
    labels: Annotated[Path, typer.Option(help="The folder of filled test annotations, in the EPiC layout.")],
    against: Annotated[Path | None, typer.Option(help="A second submission: say whether the two differ.")] = None,
    scenario: ScenarioOption = "all",
    fold: FoldOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the score of every file.")] = False,
) -> None:
    """Give a submission's official RMSE beside the constant 5, with CCC and a 95% interval.

    Every file in the labels folder is scored, or none: a missing or broken prediction is an error.
    """
    from epic_kit.competition.submission.score import Comparison, compare, score

    only = scenario_number(scenario), fold
    result = score(submission, labels, *only) if against is None else compare(submission, against, labels, *only)
    if as_json:
        typer.echo(result.to_json())
    elif isinstance(result, Comparison):
        print_score(result.score)
        _print_comparison(result, str(submission), str(against))
    else:
        print_score(result)


def print_score(score: "Score") -> None:
    """The paper's Table I, and the overall score under it."""
    rows = []
    for valence, arousal in zip(score.summary[::2], score.summary[1::2], strict=True):
        means = [(getattr(valence, name) + getattr(arousal, name)) / 2 for name in ("rmse", "constant_rmse", "ccc")]
        numbers = (arousal.rmse, arousal.std, valence.rmse, valence.std, *means)
        rows.append([str(valence.scenario), str(valence.files), *(f"{number:.3f}" for number in numbers)])
    header = ["Scenario", "Files", "Arousal", "SD", "Valence", "SD", "Mean", "Constant 5", "CCC"]
    print_table("RMSE by scenario; SD over folds, or over files where there are not several folds", header, rows)
    typer.echo(
        f"RMSE {score.rmse:.6f} on {score.file_count} files, 95% interval {_interval(score.interval)}.\n"
        f"Constant 5: {score.constant_rmse:.6f}. CCC: {score.ccc:.3f}."
    )


def _print_comparison(comparison: "Comparison", first: str, second: str) -> None:
    overall = comparison.overall
    rows = [
        [
            str(d.scenario or "All"),
            f"{d.rmse:.3f}",
            f"{d.against_rmse:.3f}",
            f"{d.difference:+.3f}",
            _interval(d.interval),
        ]
        for d in (*comparison.scenarios, overall)
    ]
    print_table(f"\nA is {first}, B is {second}", ["Scenario", "A", "B", "A - B", "95% interval"], rows)
    if overall.differs:
        better = "A" if overall.difference < 0 else "B"
        typer.echo(f"They differ: {better} is better by {abs(overall.difference):.3f}, and the interval leaves out 0.")
    elif overall.interval:
        typer.echo("No clear difference: the interval includes 0, so other subjects could reverse the order.")
    else:
        typer.echo("No clear difference: there are too few subjects to tell.")


def _interval(bounds: tuple[float, float] | None) -> str:
    return f"{bounds[0]:.3f} to {bounds[1]:.3f}" if bounds else "unknown (one subject)"


def _print_survey(data: Path, survey: "Survey | StudySurvey") -> None:
    from epic_kit.io.health import listed
    from epic_kit.study.survey import StudySurvey

    if not isinstance(survey, StudySurvey):
        rows = [[str(f.id), *map(str, (f.train, f.test, f.subjects, f.videos)), f"{f.hours:.1f}"] for f in survey.folds]
        print_table(f"Readable trials in {data}", ["Fold", "Train", "Test", "Subjects", "Videos", "Hours"], rows)
    elif survey.trials:
        rated = "rated once each" if survey.rated_once else "rated continuously"
        typer.echo(f"Readable trials: {survey.trials}, {rated}, {60 * survey.hours:.0f} minutes in all.")
        typer.echo(f"Subjects: {len(survey.subjects)} ({listed(survey.subjects)}).")
        typer.echo(f"Stimuli: {len(survey.stimuli)} ({listed(survey.stimuli)}).")
        for each in survey.targets:
            typer.echo(
                f"Target {each.name}: on a scale from {each.scale[0]:g} to {each.scale[1]:g}, rated from "
                f"{each.lowest:.4g} to {each.highest:.4g}, with a mean of {each.mean:.3g}."
            )
    if survey.sensors and survey.rates_hz:
        sensors = (f"{name} ({share:.1%} gaps)" for name, share in survey.sensors.items())
        rates = dict.fromkeys(f"{rate:.5g}" for rate in (survey.rates_hz[0], survey.rates_hz[-1]))
        typer.echo(f"Sensors: {', '.join(sensors)}, at {' to '.join(rates)} Hz.")
    for warning in survey.warnings:
        typer.echo(f"Warning: {warning}")


def _conclude(subject: Path, faults: list[str], otherwise: str) -> None:
    verdict = f"{len(faults)} fault{'s' * (len(faults) > 1)}" if faults else otherwise
    typer.echo("\n".join([*faults, f"{subject}: {verdict}."]))
    if faults:
        raise typer.Exit(1)
