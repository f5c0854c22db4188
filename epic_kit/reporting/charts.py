"""The report's figures, each with the numbers that it shows. One is as wide as a journal's column, or a phone."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from epic_kit.core import metrics
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.summary import Gain
from epic_kit.models.predictions import Stage
from epic_kit.reporting.tables import one_line

OURS, OTHER, TRUE = "#1f6fb2", "#9aa2ac", "#222222"
WIDTH_IN, LEFT_IN, RIGHT_IN = 3.4, 0.62, 0.18
CURVE_POINTS = 25
BAND_POINTS = 300  # Matplotlib thins a line by itself, but not an area
MOST_TICKS = 40
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "epic-kit",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
    "text.parse_math": False,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    description: str
    figure: Figure
    header: list[str]
    rows: list[Sequence[Any]]

    @rc_context(STYLE)
    def saved(self, kind: str) -> bytes:
        """As "svg" or "pdf"; the same bytes each time."""
        with _any_glyph() if kind == "svg" else nullcontext():
            undated = {"Date" if kind == "svg" else "CreationDate": None}
            self.figure.savefig(buffer := io.BytesIO(), format=kind, metadata=undated)
        return buffer.getvalue()


@rc_context(STYLE)
def intervals(name: str, title: str, label: str, values: Mapping[str, Gain]) -> Chart:
    """A point and its 95% interval for each name."""
    figure, (axis,) = _panels(title, 0.2 + 0.2 * len(values))
    axis.axvline(0, color=OTHER, lw=0.8)
    for place, value in enumerate(values.values()):
        axis.plot(value.interval or [], [place] * len(value.interval or []), color=OURS, lw=1.2)
    axis.plot([value.rmse for value in values.values()], range(len(values)), "o", color=OURS, ms=4)
    _name_rows(axis, list(values))
    axis.set_xlabel(label)
    axis.locator_params("x", nbins=3)
    rows = [(key, value.rmse, *(value.interval or (None, None))) for key, value in values.items()]
    return Chart(name, f"{title}: {label}", figure, ["name", "value", "low", "high"], [*rows])


@rc_context(STYLE)
def learning_curves(name: str, title: str, losses: Mapping[tuple[str, int], np.ndarray]) -> Chart:
    """`losses` are by task and member."""
    figure, (axis,) = _panels(title, 1.4)
    rows: list[Sequence[Any]] = []
    for member, loss in losses.items():
        starts = np.unique(np.linspace(0, len(loss), CURVE_POINTS, endpoint=False).astype(int))
        curve = metrics.means(np.column_stack([np.arange(1.0, len(loss) + 1), loss]), starts)
        axis.plot(*curve.T, color=OURS, alpha=0.45, lw=0.8, marker="." if len(curve) == 1 else "")
        rows += [(*member, *point) for point in curve.tolist()]
    axis.set(xlabel="step", ylabel="training loss")
    return Chart(name, f"{title}: training loss by step", figure, ["task", "member", "step", "loss"], rows)


@rc_context(STYLE)
def errors_by(name: str, title: str, results: Results, stage: Stage, group: str, kind: str) -> Chart:
    """The mean error of each "subject" or "stimulus" in a group of tasks, beside the constant's."""
    within = results.groups == group
    ids, codes = np.unique((results.subjects if kind == "subject" else results.stimuli)[within], return_inverse=True)
    ours, constant = (
        np.bincount(codes, results.errors(each)[within].mean(1)) / np.bincount(codes) for each in (stage, "constant")
    )
    order, places = np.argsort(ours), np.arange(len(ids))
    figure, (axis,) = _panels(f"{title}, by {kind}", 0.4 + 0.11 * min(len(ids), MOST_TICKS), legend=True)
    axis.hlines(places, ours[order], constant[order], color=OTHER, lw=0.6)
    axis.plot(ours[order], places, "o", color=OURS, ms=3.5, label="this run", zorder=3)
    axis.plot(constant[order], places, "s", color=OTHER, ms=3.5, label="constant")
    _name_rows(axis, ids[order].tolist(), size=7)
    axis.set(xlabel=results.measure, xlim=(0, None))
    figure.legend(loc="lower center", ncols=2)
    rows = zip(ids[order].tolist(), ours[order].tolist(), constant[order].tolist(), strict=True)
    return Chart(name, f"{title}: the error by {kind}", figure, [kind, "rmse", "constant_rmse"], [*rows])


@rc_context(STYLE)
def trace(name: str, title: str, results: Results, stage: Stage, trial: int) -> Chart:
    rows = slice(results.starts[trial], results.starts[trial] + results.lengths[trial])
    time_s, true, predicted = results.time_ms[rows] / 1000, results.truth[rows], results.stages[stage][rows]
    spread = None if results.spread is None else results.spread[rows]
    elapsed_s = time_s - time_s[0]
    figure, axes = _panels(title, 1.2 * len(results.targets), len(results.targets), legend=True)
    columns = {"time_s": time_s}
    for place, (axis, (target, scale)) in enumerate(zip(axes, results.targets.ranges.items(), strict=True)):
        own = predicted[:, place]
        axis.plot(elapsed_s, true[:, place], color=TRUE, lw=1.1, label="rated")
        axis.plot(elapsed_s, own, color=OURS, lw=1.1, label="predicted")
        columns |= {f"rated_{target}": true[:, place], f"predicted_{target}": own}
        if spread is not None:
            columns[f"members_sd_{target}"] = deviation = spread[:, place]
            few = slice(None, None, 1 + len(own) // BAND_POINTS)
            band = (own - 2 * deviation)[few], (own + 2 * deviation)[few]
            axis.fill_between(elapsed_s[few], *band, color=OURS, alpha=0.25, lw=0, label="members, ±2 SD")
        axis.set(ylabel=_short(target, 18), ylim=_padded(scale))
    axes[-1].set_xlabel("seconds from the first rating")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="lower center", ncols=3)
    return Chart(name, title, figure, list(columns), np.column_stack([*columns.values()]).tolist())


@rc_context(STYLE)
def agreement(name: str, results: Results, stage: Stage, place: int) -> Chart:
    """Each trial's mean prediction of one target against its mean rating."""
    target, scale = list(results.targets.ranges.items())[place]
    true, predicted = (metrics.means(rows[:, place], results.starts) for rows in (results.truth, results.stages[stage]))
    figure, (axis,) = _panels(target, WIDTH_IN - LEFT_IN - RIGHT_IN)
    axis.plot(scale, scale, color=OTHER, lw=0.8)
    axis.plot(true, predicted, "o", color=OURS, ms=3, mew=0, alpha=float(np.clip(100 / len(true), 0.25, 0.8)))
    axis.set(xlabel="rated", ylabel="predicted", xlim=_padded(scale), ylim=_padded(scale))
    rows = zip(results.tasks.tolist(), results.names.tolist(), true.tolist(), predicted.tolist(), strict=True)
    header = ["task", "trial", "rated", "predicted"]
    return Chart(name, f"Each trial's predicted {target} against its rating", figure, header, [*rows])


@rc_context(STYLE)
def gaps(name: str, shares: Mapping[str, Mapping[str, float]]) -> Chart:
    """`shares` are by sensor and recording."""
    figure, (axis,) = _panels("A dot for each recording", 0.2 + 0.25 * len(shares))
    for place, own in enumerate(shares.values()):
        shown = np.sort([*own.values()])
        shown = shown[np.unique(np.linspace(0, len(shown) - 1, 300).round().astype(int))]  # more only fill the file
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(shown))
        axis.plot(100 * shown, place + jitter, "o", color=OURS, ms=2.5, mew=0, alpha=0.5)
    _name_rows(axis, list(shares))
    axis.set(xlabel="gaps, in % of the recording", xlim=(-3, 103))
    rows = [(sensor, recording, share) for sensor, own in shares.items() for recording, share in own.items()]
    return Chart(name, "Each recording's share of gaps, by sensor", figure, ["sensor", "recording", "gaps"], [*rows])


def _panels(title: str, height_in: float, count: int = 1, legend: bool = False) -> tuple[Figure, list[Axes]]:
    """`height_in` is that of the axes. The margins are fixed, since Matplotlib's own layout would double the time."""
    lines = [line for part in title.split("\n") for line in textwrap.wrap(one_line(part), 44, max_lines=2)]
    above_in, below_in = 0.14 + 0.15 * len(lines), 0.7 if legend else 0.45
    whole_in = above_in + height_in + below_in
    figure = Figure(figsize=(WIDTH_IN, whole_in), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(LEFT_IN / WIDTH_IN, below_in / whole_in, 1 - RIGHT_IN / WIDTH_IN, 1 - above_in / whole_in)
    figure.suptitle("\n".join(lines), y=1 - 0.05 / whole_in, fontsize=8.5)
    return figure, figure.subplots(count, sharex=True, squeeze=False)[:, 0].tolist()


def _name_rows(axis: Axes, names: Sequence[str], size: float = 8) -> None:
    every = 1 + (len(names) - 1) // MOST_TICKS
    labels = [_short(name, 28) for name in names[::every]]
    axis.tick_params("y", length=0, labelsize=size)
    axis.set_yticks(range(len(names))[::every], labels)
    axis.set_ylim(len(names) - 0.4, -0.6)
    with _any_glyph():
        widths = [text_to_path.get_text_width_height_descent(x, FontProperties(size=size), False)[0] for x in labels]
    axis.figure.subplots_adjust(left=float(np.clip(max(widths) / 72 + 0.12, LEFT_IN, 2.2)) / WIDTH_IN)


def _any_glyph() -> warnings.catch_warnings:
    """A browser brings its own fonts, so only a PDF can lack a character."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _short(text: str, longest: int) -> str:
    """Names that share a start tend to differ at the end, so the middle gives way."""
    text, half = one_line(text), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def _padded(scale: tuple[float, float]) -> tuple[float, float]:
    margin = 0.04 * (scale[1] - scale[0])
    return scale[0] - margin, scale[1] + margin
