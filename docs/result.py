"""Draw the README's picture from a default run on simulated data: `make picture`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

import epic_kit
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.summary import stage_title
from epic_kit.reporting.charts import OTHER, OURS, STYLE, TRUE
from epic_kit.reporting.runs import NamedRun, open_runs


@rc_context(STYLE | {"font.size": 9, "axes.titlesize": 9.5, "axes.titlelocation": "left"})
def draw(named: NamedRun, out: Path) -> None:
    results, run = named.test, named.run
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    figure.suptitle("Simulated data: the test files of all four scenarios, with default settings", x=0.01, ha="left")
    panels = figure.subplot_mosaic([["stages", name] for name in run.targets.names])

    errors = [results.errors(stage) for stage in run.stages]
    means, places, axis = [results.mean(own) for own in errors], range(len(errors)), panels["stages"]
    axis.barh(places, means, 0.6, color=[OURS if stage == run.final_stage else OTHER for stage in run.stages])
    axis.hlines(places, *np.array([results.interval(own) for own in errors]).T, color=TRUE, lw=1)
    for place, mean in zip(places, means, strict=True):
        axis.text(0.02, place, f"{mean:.2f}", va="center", color="white", weight="bold")
    axis.set_yticks(places, [stage_title(run, stage) for stage in run.stages])
    axis.set(title="Where the score comes from", xlabel="RMSE with its 95% interval; lower is better")
    axis.invert_yaxis()

    trial = median_trial(results, results.errors(run.final_stage))
    for column, name in enumerate(run.targets.names):
        for label, rows, colour in (
            ("rated", results.truth, TRUE),
            ("predicted", results.stages[run.final_stage], OURS),
            ("anchor alone", results.stages["anchor"], OTHER),
        ):
            time_ms, values = results.traces(rows)[trial]
            panels[name].plot((time_ms - time_ms[0]) / 1000, values[:, column], color=colour, label=label)
        panels[name].set(ylabel=name, ylim=run.targets.ranges[name])
    top, bottom = (panels[name] for name in run.targets.names)
    top.set(title="The trial with the median error", xticklabels=[])
    bottom.set(xlabel="seconds")
    figure.legend(*top.get_legend_handles_labels(), loc="outside lower right", ncols=3)
    figure.savefig(out, dpi=150, metadata={"Software": None})


def median_trial(results: Results, errors: np.ndarray) -> tuple[str, str]:
    return results.keys[np.argsort(errors.mean(1))[len(errors) // 2]]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        epic_kit.simulate(scratch)
        training = epic_kit.train(Path(scratch, "data"), Path(scratch, "run"))
        draw(open_runs([training.run_dir], Path(scratch, "labels"))[0], Path(__file__).with_suffix(".png"))
