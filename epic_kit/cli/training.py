"""`epic demo`, `train`, `blend`, `submit` and `predict`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from epic_kit.cli.common import (
    DEFAULT_DATA,
    DataOrStudyOption,
    ForceOption,
    ScenarioOption,
    print_table,
    scenario_number,
)
from epic_kit.cli.recordings import DecimalOption, RateOption, SensorOption, TimeUnitOption, UnitOption
from epic_kit.cli.scoring import print_score
from epic_kit.core.constants import DEFAULT_RUN, DEFAULT_SUBMISSIONS, DEFAULT_TEAM, Ablation, BackendName, Device
from epic_kit.core.errors import EpicError

if TYPE_CHECKING:
    from epic_kit.jobs.training import Training

app = typer.Typer()

RunOption = Annotated[Path, typer.Option(help="The run's folder.")]
FoldOption = Annotated[int | None, typer.Option(help="Only this official fold.")]
HoldoutOption = Annotated[
    Literal["subjects", "stimuli", "time"] | None,
    typer.Option(help="What a study's test holds out.", show_default="subjects"),
]
FoldsOption = Annotated[
    str | None, typer.Option(metavar="N|all", help="A study's number of outer folds.", show_default="5")
]
ModelOption = Annotated[
    list[str] | None,
    typer.Option(
        help="transformer, ridge, trees, boosting, lstm, or your own as FILE.py:OBJECT. Repeatable.",
        show_default="the preset's",
    ),
]
OwnModelOption = Annotated[
    list[str] | None, typer.Option("--model", help="Your own model again, as FILE.py:OBJECT, if the run has one.")
]
PresetOption = Annotated[
    Literal["compact", "paper", "paper-released", "paper-small"] | None,
    typer.Option(help="The settings to start from.", show_default="compact"),
]
ConfigOption = Annotated[Path | None, typer.Option(help="A TOML file of settings, laid over the preset.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as steps=300. Repeatable.")
]
ChannelsOption = Annotated[str | None, typer.Option(help="Sensors to use, as in ecg,gsr.", show_default="all")]
SeedOption = Annotated[int | None, typer.Option(help="The same seed gives the same run.", show_default="0")]
NoCohortOption = Annotated[
    bool, typer.Option("--no-cohort", help="Do not pool the test subjects' unlabelled physiology.")
]
DeviceOption = Annotated[Device, typer.Option(help="auto takes a CUDA GPU if there is one that works.")]
BackendOption = Annotated[BackendName, typer.Option(help="auto takes the Triton kernels on a GPU.")]
MembersAtOnceOption = Annotated[
    int | None, typer.Option(min=1, help="Train at most this many members together, to save memory.")
]
TensorboardOption = Annotated[bool, typer.Option("--tensorboard", help="Also log the loss for TensorBoard.")]


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Keep the data, the run and the zip in this new folder.")] = None,
) -> None:
    """Simulate a small data set, train on it, submit and score, in under a minute."""
    from epic_kit.jobs.demo import demo

    result = demo(out)
    _print_summary(result.training)
    typer.echo()
    print_score(result.score)
    typer.echo("This data is simulated, so these scores say nothing about real people. `epic fetch` gets the real set.")


@app.command()
def train(
    scenario: ScenarioOption = "all",
    fold: FoldOption = None,
    data: DataOrStudyOption = DEFAULT_DATA,
    holdout: HoldoutOption = None,
    folds: FoldsOption = None,
    run_dir: RunOption = DEFAULT_RUN,
    model: ModelOption = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
    channels: ChannelsOption = None,
    seed: SeedOption = None,
    no_cohort: NoCohortOption = False,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    members_at_once: MembersAtOnceOption = None,
    tensorboard: TensorboardOption = False,
) -> None:
    """Train an ensemble for each fold of the competition or of a study, and say where its score comes from.

    The same command resumes an interrupted run. Under torchrun the ranks share the folds.
    """
    settings = overrides(assignments, channels, seed, no_cohort)

    from epic_kit.jobs.training import train

    result = train(
        data,
        run_dir,
        model=model or None,
        scenario=scenario_number(scenario),
        fold=fold,
        holdout=holdout,
        folds=folds,
        preset=preset,
        config=config,
        settings=settings,
        device=device,
        backend=backend,
        members_at_once=members_at_once,
        tensorboard=tensorboard,
    )
    if os.environ.get("RANK", "0") == "0":
        _print_ending(result)


@app.command()
def blend(
    runs: Annotated[list[Path], typer.Argument(help="Finished runs on the same data, or a folder that holds some.")],
    run_dir: Annotated[Path, typer.Option(help="The folder for the new run.")],
) -> None:
    """Blend the learners of several runs, with weights fitted on their out-of-fold predictions."""
    from epic_kit.jobs.blend import blend

    _print_ending(blend(runs, run_dir))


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
    model: OwnModelOption = None,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
) -> None:
    """Ensemble a run into EPiC23_<team>_Attempt_<n>.zip, and check the zip.

    --model, --device and --backend are for --ablate physiology, which runs the members again.
    """
    from epic_kit.competition.submission.submit import submit

    noise: dict[str, Any] = {"data": data, "model": model or None, "device": device, "backend": backend}
    result = submit(run_dir, out, team=team, attempt=attempt, ablate=ablate, **noise)
    typer.echo("\n".join([*result.notes, f"Wrote and checked {result.files} files in {result.path}"]))


@app.command()
def predict(
    files: Annotated[list[Path], typer.Argument(help="Recordings, in any format that `epic features` reads.")],
    out: Annotated[Path, typer.Option(help="The folder for one CSV file of predictions per recording.")],
    run_dir: RunOption = DEFAULT_RUN,
    same_subject: Annotated[
        bool, typer.Option("--same-subject", help="The files are all one person's: scale them together.")
    ] = False,
    model: OwnModelOption = None,
    channels: Annotated[
        str, typer.Option(help="Read only these sensors, as in ecg,gsr.", show_default="the run's")
    ] = "",
    sensor: SensorOption = None,
    unit: UnitOption = None,
    rate: RateOption = None,
    time_unit: TimeUnitOption = None,
    decimal: DecimalOption = None,
    device: DeviceOption = "auto",
    backend: BackendOption = "auto",
    force: ForceOption = False,
) -> None:
    """Predict the run's targets at 20 Hz for your own recordings, from physiology alone."""
    from epic_kit.jobs.predict import predict

    reading: dict[str, Any] = {"sensors": sensor, "units": unit, "rate_hz": rate, "time_unit": time_unit}
    reading |= {"decimal": decimal, "channels": channels}
    running: dict[str, Any] = {"model": model or None, "device": device, "backend": backend}
    result = predict(files, run_dir, out, same_subject=same_subject, force=force, **reading, **running)
    typer.echo("\n".join([*result.notes, f"Wrote the mean of {result.members} members for each recording to {out}"]))


def overrides(assignments: list[str] | None, channels: str | None, seed: int | None, no_cohort: bool) -> dict[str, Any]:
    """The settings that the options give."""
    settings: dict[str, Any] = {}
    for assignment in assignments or []:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise EpicError(f"--set takes KEY=VALUE, such as steps=300, not {assignment!r}.")
        settings[key] = value
    options = {"channels": channels, "seed": seed, "cohort": False if no_cohort else None}
    return settings | {key: value for key, value in options.items() if value is not None}


def _print_summary(training: "Training") -> None:
    summary = training.test or training.validation
    title = "On the outer folds" if training.test else "RMSE on validation files held out of the training sets"
    print_table(title, *summary.table())
    typer.echo("\n".join(summary.headline))


def _print_ending(training: "Training") -> None:
    _print_summary(training)
    option = "" if training.run_dir == DEFAULT_RUN else f" --run-dir {shlex.quote(str(training.run_dir))}"
    command = f"epic report{option} --out report.html" if training.test else f"epic submit{option}"
    typer.echo(f"The run is in {training.run_dir}. Next: {command}")
