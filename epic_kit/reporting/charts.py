"""The report's figures, each as an SVG data URL."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from epic_kit.competition.submission.archive import Key
from epic_kit.core.constants import DIMENSIONS, HIGHEST, LOWEST
from epic_kit.reporting.results import Results

OURS, OTHER, TRUE = "#1f6fb2", "#b8bec6", "#222222"
CURVE_POINTS = 25
MOST_TICKS = 40
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "epic-kit",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
}


@rc_context(STYLE)
def learning_curves(losses: Mapping[int, list[np.ndarray]]) -> str:
    figure, axes = _grid(1, len(losses), height=2.6)
    for axis, (scenario, members) in zip(axes[0], losses.items(), strict=True):
        for loss in members:
            bins = np.array_split(np.arange(len(loss)), min(CURVE_POINTS, len(loss)))
            axis.plot([b.mean() + 1 for b in bins], [loss[b].mean() for b in bins], color=OURS, alpha=0.45, lw=0.8)
        axis.set(title=f"Scenario {scenario}", xlabel="step")
    axes[0, 0].set_ylabel("training loss")
    return _as_url(figure)


@rc_context(STYLE)
def errors_by(files: pd.DataFrame, column: str) -> str:
    """A panel per scenario, since each scenario shuffles the ids."""
    scenarios = files.groupby("scenario")
    per_row = len(scenarios) if column == "video" else 1
    figure, axes = _grid(len(scenarios) // per_row, per_row, height=2.6 if column == "video" else 1.7, sharey=True)
    for axis, (scenario, own) in zip(axes.flat, scenarios, strict=True):
        means = own.groupby(column)[["rmse", "constant_rmse"]].mean().sort_values("rmse")
        places, every = np.arange(len(means)), 1 + len(means) // MOST_TICKS
        axis.bar(places - 0.2, means.rmse, 0.4, color=OURS, label="this run")
        axis.bar(places + 0.2, means.constant_rmse, 0.4, color=OTHER, label="constant 5")
        axis.set_xticks(places[::every], means.index[::every])
        axis.set(title=f"Scenario {scenario}", xlabel=column)
    for axis in axes[:, 0]:
        axis.set_ylabel("RMSE")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return _as_url(figure)


@rc_context(STYLE)
def traces(results: Results, predicted: Mapping[Key, tuple[np.ndarray, np.ndarray]], shown: Mapping[str, Key]) -> str:
    figure, axes = _grid(2, len(shown), height=2.2, sharey=True)
    for column, (title, key) in zip(axes.T, shown.items(), strict=True):
        (time_ms, true), (_, mean) = results.truth[key], predicted[key]
        for place, axis in enumerate(column):
            axis.plot(time_ms / 1000, true[:, place], color=TRUE, lw=1.2, label="rated")
            axis.plot(time_ms / 1000, mean[:, place], color=OURS, lw=1.2, label="predicted")
            if results.spread:
                reach = 2 * results.spread[key][1][:, place]
                band = mean[:, place] - reach, mean[:, place] + reach
                axis.fill_between(time_ms / 1000, *band, color=OURS, alpha=0.25, lw=0, label="members, ±2 SD")
            axis.set_ylim(LOWEST - 0.3, HIGHEST + 0.3)
        column[0].set_title(f"{title}\n{key[0]}/{key[1]}")
        column[1].set_xlabel("seconds")
    for axis, name in zip(axes[:, 0], DIMENSIONS, strict=True):
        axis.set_ylabel(name)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return _as_url(figure)


def _grid(rows: int, columns: int, height: float, sharey: bool = False) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(10, rows * height + 0.3), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, sharey=sharey)


def _as_url(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
