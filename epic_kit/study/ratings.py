"""Tables of ratings, continuous or one for each trial, as the showings of stimuli to subjects."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.io.columns import Columns, read_columns
from epic_kit.io.header import FileFault
from epic_kit.io.names import named, quote
from epic_kit.io.readers import as_fault
from epic_kit.io.sheets import open_sheet
from epic_kit.study.definition import Definition
from epic_kit.study.ids import as_id
from epic_kit.study.sources import Source

SHUFFLED = 0.25  # with this share of steps back in time, rows are in no order; with less, a clock has started anew
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average|median|sd|std|stdev):?", re.IGNORECASE)


@dataclass(frozen=True)
class Showing:
    """One subject's ratings of one stimulus, or of a whole session if `stimulus` is None."""

    source: str
    subject: str
    stimulus: str | None
    time_ms: np.ndarray | None  # [k] rising; None where one rating stands for the whole trial
    labels: np.ndarray  # [k, targets] finite, so k is 0 if nothing was rated
    span_ms: tuple[float, float] | None  # its start and end on the ratings' clock, if the table tells them


def read_showings(source: Source, definition: Definition, faults: list[str]) -> list[Showing]:
    """The showings in a table. If it has a fault, that is added to `faults`, and there are none."""
    try:
        return list(_showings(source, definition))
    except (EpicError, OSError) as error:
        faults.append(str(as_fault(error, source.name)))
        return []


def _showings(source: Source, definition: Definition) -> Iterator[Showing]:
    time = definition.ratings_time_column
    try:
        table, clock_fault = _read(source, definition, time), None
    except FileFault as fault:  # a questionnaire's time stamp need not be readable
        table, clock_fault = _read(source, definition), fault
    header = quote(", ".join(table.header), 120)
    if missing := [name for name in definition.targets if name not in table.numbers]:
        raise FileFault(source.name, None, f"no column for the target {missing[0]}; the columns are {header}.")
    labels = np.column_stack([table.numbers[name] for name in definition.targets])
    subjects = _ids(table, source.subject, definition.subject_columns)
    stimuli = _ids(table, source.stimulus, definition.stimulus_columns)
    if subjects is None:
        cause = f"nothing names the subject. Put {{subject}} into the path, or set subject_column to one of {header}."
        raise FileFault(source.name, None, cause)

    kept = ~np.isin(subjects, definition.skip_subjects) & (np.arange(table.rows) < _rows_above_totals(table))
    if stimuli is not None:
        kept &= ~np.isin(stimuli, definition.skip_stimuli)
    rated = kept & ~np.isnan(labels).all(axis=1)
    if (nameless := rated & (subjects == "")).any():
        raise table.fault(int(nameless.argmax()), "the rating has no subject.")
    trials = subjects if stimuli is None else np.char.add(np.char.add(subjects, "\n"), stimuli)
    sizes = np.unique(trials, return_counts=True)[1]
    spanned = definition.start_column in table.times_ms.keys() - {time}
    once = not len(sizes) or np.median(sizes) == 1 or (time not in table.times_ms and not clock_fault)
    if clock_fault and not once and not spanned:
        raise clock_fault
    once = once or bool(clock_fault)
    if stimuli is not None:
        if once and (nameless := rated & (stimuli == "")).any():
            raise table.fault(int(nameless.argmax()), "the rating has no stimulus.")
        kept &= stimuli != ""  # between two stimuli
    _require_scales(table, labels, kept, definition)

    for subject in dict.fromkeys(subjects[kept & (subjects != "")].tolist()):
        rows = np.flatnonzero(subjects == subject)
        for own in rows[kept[rows], None] if once else _runs(table, rows, stimuli, kept, time):
            stimulus = None if stimuli is None else str(stimuli[own[0]])
            whole = own[~np.isnan(labels[own]).any(axis=1)]
            if once:
                span_ms = _span(table, int(own[0]), definition) if spanned and len(whole) else None
                yield Showing(source.name, subject, stimulus, None, labels[whole], span_ms)
            else:
                whole = _rising(table, whole, time)
                time_ms = table.times_ms[time][whole]
                span_ms = (float(time_ms[0]), float(time_ms[-1])) if len(whole) else None
                yield Showing(source.name, subject, stimulus, time_ms, labels[whole], span_ms)


def _read(source: Source, definition: Definition, *times: str) -> Columns:
    subject = () if source.subject else definition.subject_columns
    stimulus = () if source.stimulus else definition.stimulus_columns
    labels = open_sheet(source.content, source.name, (*definition.targets, *subject, *stimulus)).labels
    # A start alone, or a film's duration alone, says nothing that is needed.
    ends = [name for name in (definition.end_column, definition.duration_column) if named(labels, name) is not None]
    span = (definition.start_column, ends[0]) if ends and named(labels, definition.start_column) is not None else ()
    return read_columns(
        source.content,
        numbers=tuple(definition.targets),
        texts=(*subject, *stimulus),
        times=(*times, *span),
        time_unit=definition.ratings_time_unit or definition.time_unit,
        decimal=definition.decimal,
        name=source.name,
    )


def _ids(table: Columns, given: str | None, columns: tuple[str, ...]) -> np.ndarray | None:
    """Each row's id: the one that the path gives, or else that in the first of the columns that is there."""
    if given:
        return np.full(table.rows, given)
    if (cells := next((table.texts[name] for name in columns if name in table.texts), None)) is None:
        return None
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([as_id(cell) for cell in distinct], str)[places]


def _rows_above_totals(table: Columns) -> int:
    """A spreadsheet may end in rows such as "Total" or "Mean". An id that is used further up is none of those."""
    rows = table.rows
    while rows > 1 and any(
        _TOTAL.fullmatch(ids[rows - 1]) and ids[rows - 1] not in ids[: rows - 1] for ids in table.texts.values()
    ):
        rows -= 1
    return rows


def _require_scales(table: Columns, labels: np.ndarray, kept: np.ndarray, definition: Definition) -> None:
    for (name, (lowest, highest)), values in zip(definition.targets.items(), labels.T, strict=True):
        rounding = 1e-6 * (highest - lowest)  # as from a float32
        if (outside := kept & ((values < lowest - rounding) | (values > highest + rounding))).any():
            others = f" ({count} ratings in all)" if (count := outside.sum()) > 1 else ""
            raise table.fault(
                row := int(outside.argmax()),
                f"{name} is {values[row]:.10g}, outside its scale from {lowest:g} to {highest:g}{others}. Correct the "
                "scale in the targets, or empty the cell if it stands for no answer.",
            )
        values.clip(lowest, highest, out=values)


def _runs(
    table: Columns, rows: np.ndarray, stimuli: np.ndarray | None, kept: np.ndarray, time: str
) -> list[np.ndarray]:
    """One subject's rows, divided wherever the stimulus changes."""
    if stimuli is None:
        return [rows[kept[rows]]]
    firsts = np.flatnonzero(np.r_[True, stimuli[rows[1:]] != stimuli[rows[:-1]]])
    if len(firsts) > max(SHUFFLED * len(rows), 4 * len(set(stimuli[rows[firsts]]))):  # sorted by something else
        rows = rows[np.lexsort((table.times_ms[time][rows], stimuli[rows]))]
        firsts = np.flatnonzero(np.r_[True, stimuli[rows[1:]] != stimuli[rows[:-1]]])
    return [rows[first:stop] for first, stop in pairwise([*firsts, len(rows)]) if kept[rows[first]]]


def _rising(table: Columns, rows: np.ndarray, time: str) -> np.ndarray:
    """The rows in order of time. Of a few that share a time, the last counts."""
    time_ms = table.times_ms[time]
    if (timeless := ~np.isfinite(time_ms[rows])).any():
        raise table.fault(int(rows[timeless.argmax()]), "the rating has no time.")
    if len(rows) < 2:
        return rows
    advice = "If the table holds several subjects or stimuli, set subject_column or stimulus_column."
    if 0 < (back := np.diff(time_ms[rows]) < 0).mean() < SHUFFLED:
        before, row = rows[back.argmax() :][:2]
        cause = f"time runs backwards, from {time_ms[before] / 1000:.13g} to {time_ms[row] / 1000:.13g} s. {advice}"
        raise table.fault(int(row), cause)
    rows = rows[np.argsort(time_ms[rows], kind="stable")]
    last = np.r_[np.diff(time_ms[rows]) > 0, True]
    if len(rows) > 4 and (~last).mean() > SHUFFLED:
        raise table.fault(int(rows[last.argmin() + 1]), f"many ratings share their time with another. {advice}")
    return rows[last]


def _span(table: Columns, row: int, definition: Definition) -> tuple[float, float]:
    start_ms, times_ms = float(table.times_ms[definition.start_column][row]), table.times_ms
    if definition.end_column in times_ms:
        end_ms = float(times_ms[definition.end_column][row])
    else:
        end_ms = start_ms + float(times_ms[definition.duration_column][row])
    if not start_ms < end_ms < np.inf:
        raise table.fault(row, "a rated trial needs a start, and an end that comes after it.")
    return start_ms, end_ms
