"""`epic demo`, `train`, `submit`, `predict` and `report`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from epic_kit.cli.common import DEFAULT_DATA, DataOption, ScenarioOption, print_table, scenario_number
from epic_kit.cli.scoring import print_score
from epic_kit.core.constants import DEFAULT_RUN, DEFAULT_SUBMISSIONS, DEFAULT_TEAM, Ablation, BackendName, Device
from epic_kit.core.errors import EpicError

if TYPE_CHECKING:
    from epic_kit.evaluation.summary import Summary

app = typer.Typer()

RunOption = Annotated[Path, typer.Option(help="The run's folder.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes a CUDA GPU if there is one.")]


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Keep the data, the run and the zip in this new folder.")] = None,
) -> None:
    """Simulate a small data set, train on it, submit and score, in about a minute."""
    from epic_kit.jobs.demo import demo

    result = demo(out)
    _print_summary(result.training.validation)
    typer.echo()
    print_score(result.score)
    typer.echo("This data is simulated, so these scores say nothing about real people. `epic fetch` gets the real set.")


@app.command()
def train(
    scenario: ScenarioOption = "all",
    fold: Annotated[int | None, typer.Option(help="Only this official fold.")] = None,
    data: DataOption = DEFAULT_DATA,
    run_dir: RunOption = DEFAULT_RUN,
    preset: Annotated[
        Literal["compact", "paper", "paper-released"] | None, typer.Option(help="The model.", show_default="compact")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings, laid over the preset.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as steps=300. Repeatable.")
    ] = None,
    channels: Annotated[str | None, typer.Option(help="Sensors to use, as in ecg,gsr.", show_default="all")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same run.", show_default="0")] = None,
    no_cohort: Annotated[
        bool, typer.Option("--no-cohort", help="Do not pool the test subjects' unlabelled physiology.")
    ] = False,
    device: DeviceOption = "auto",
    backend: Annotated[BackendName, typer.Option(help="auto takes the Triton kernels on a GPU.")] = "auto",
    members_at_once: Annotated[
        int | None, typer.Option(min=1, help="Train at most this many members together, to save memory.")
    ] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also log the loss for TensorBoard.")] = False,
) -> None:
    """Train an ensemble for each official fold, and say where its score comes from.

    The same command resumes an interrupted run. Under torchrun the ranks share the folds.
    """
    settings: dict[str, Any] = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise EpicError(f"--set takes KEY=VALUE, such as steps=300, not {assignment!r}.")
        settings[key.strip()] = value.strip()
    options = {"channels": channels, "seed": seed, "cohort": False if no_cohort else None}
    settings |= {key: value for key, value in options.items() if value is not None}

    from epic_kit.jobs.training import train

    result = train(
        data,
        run_dir,
        scenario=scenario_number(scenario),
        fold=fold,
        preset=preset,
        config=config,
        settings=settings,
        device=device,
        backend=backend,
        members_at_once=members_at_once,
        tensorboard=tensorboard,
    )
    if os.environ.get("RANK", "0") == "0":
        _print_summary(result.validation)
        option = f" --run-dir {shlex.quote(str(run_dir))}" * (run_dir != DEFAULT_RUN)
        typer.echo(f"The run is in {run_dir}. Next: epic submit{option}")


@app.command()
def submit(
    run_dir: RunOption = DEFAULT_RUN,
    team: Annotated[str, typer.Option(help="The team's name, without '_' or '.'.")] = DEFAULT_TEAM,
    attempt: Annotated[int | None, typer.Option(help="The attempt's number.", show_default="the next")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the zip.")] = DEFAULT_SUBMISSIONS,
    ablate: Annotated[
        Ablation | None,
        typer.Option(help="physiology: replace it with noise. anchor: use physiology alone. cohort: leave it out."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="For --ablate physiology, if the data has moved since training.")
    ] = None,
) -> None:
    """Ensemble a run into EPiC23_<team>_Attempt_<n>.zip, and check the zip."""
    from epic_kit.competition.submission.submit import submit

    result = submit(run_dir, out, team=team, attempt=attempt, ablate=ablate, data=data)
    typer.echo("\n".join([*result.notes, f"Wrote and checked {result.files} files in {result.path}"]))


@app.command()
def predict(
    files: Annotated[list[Path], typer.Argument(help="Recordings: CSV files with time in ms and the run's sensors.")],
    out: Annotated[Path, typer.Option(help="The folder for one CSV file of predictions per recording.")],
    run_dir: RunOption = DEFAULT_RUN,
    same_subject: Annotated[
        bool, typer.Option("--same-subject", help="The files are all one person's: scale them together.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Predict valence and arousal at 20 Hz for your own recordings, from physiology alone."""
    from epic_kit.evaluation.predict import predict

    result = predict(files, run_dir, out, same_subject=same_subject, device=device)
    typer.echo("\n".join([*result.notes, f"Wrote the mean of {result.members} members for each recording to {out}"]))


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    run_dir: RunOption = DEFAULT_RUN,
    labels: Annotated[
        Path | None, typer.Option(help="Filled test annotations. Without them the page shows out-of-fold results.")
    ] = None,
) -> None:
    """Write one self-contained page of a run's scores, learning curves, errors and traces."""
    from epic_kit.reporting.page import report

    typer.echo(f"Wrote {report(out, run_dir, labels).path}")


def _print_summary(summary: "Summary") -> None:
    print_table("RMSE on validation files held out of the training sets", *summary.table())
    for note in summary.notes:
        typer.echo(note)
