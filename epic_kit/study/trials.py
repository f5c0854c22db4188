"""Pairing a subject's ratings with their recordings, to give trials."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from epic_kit.io.inputs import Loaded, RecordedTrial, cut
from epic_kit.io.times import EPOCH_MS
from epic_kit.study.definition import Definition
from epic_kit.study.ids import as_id
from epic_kit.study.ratings import Showing

SLACK_MS = 1000  # how far beyond its recording a rating may lie
LONG_PAUSE_MS = 30_000
DATES_MS = 1e11  # a time above this is a date, counted from 1970
WHOLE_SESSION = "session"  # the stimulus, in a study that names none


@dataclass(frozen=True)
class Piece:
    """A recording, or the stretch of it in which its stimulus column has one value."""

    recording: Loaded
    stimulus: str | None  # None for a session that only the ratings can cut
    from_ms: float
    to_ms: float


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    unrecorded: list[str] = field(default_factory=list)  # trials with ratings alone
    unrated: list[str] = field(default_factory=list)  # trials with a recording alone
    astray: list[str] = field(default_factory=list)  # a fault for each subject with trials outside their sessions
    overhanging: list[str] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)
    paused: list[str] = field(default_factory=list)


def pieces_of(recording: Loaded, stimulus: str | None) -> list[Piece]:
    """The whole recording if its path names the stimulus, or if nothing does; otherwise the stretches of its column."""
    about = recording.about
    if stimulus or not any(shown for shown, *_ in about.stimuli):
        return [Piece(recording, stimulus, about.start_ms, about.end_ms)]
    pieces: list[Piece] = []
    for shown, from_ms, to_ms in ((as_id(cell), first, last) for cell, first, last in about.stimuli if cell):
        if pieces and pieces[-1].stimulus == shown and from_ms - pieces[-1].to_ms <= SLACK_MS:  # a few empty cells
            from_ms = pieces.pop().from_ms
        pieces.append(Piece(recording, shown, from_ms, to_ms))
    return pieces


def trials_of(
    subject: str, pieces: Sequence[Piece], showings: Sequence[Showing], definition: Definition, findings: Findings
) -> list[RecordedTrial]:
    """One subject's trials. A stimulus that was shown again gives another trial, named as in "P01/film#2"."""
    paired: list[tuple[Piece, float, RecordedTrial]] = []  # each with its clock's offset
    astray = []  # ratings that lie outside a session, which may have ended early
    for showing, candidates in _candidates(subject, pieces, showings, findings):
        if definition.ratings_from == "trial" and (not showing.stimulus or candidates[0].stimulus is None):
            findings.faults.append(
                f'{showing.source}: ratings_from = "trial" needs the stimulus in both the ratings and the recordings, '
                f"or nothing says when a trial of {subject} began."
            )
        elif showing.span_ms is None and any(piece.stimulus is None for piece in candidates) and showing.stimulus:
            findings.faults.append(
                f"{showing.source}: nothing says when {subject} was shown {showing.stimulus}. Give the ratings the "
                f"columns {definition.start_column} and {definition.end_column}, or the recordings a stimulus column."
            )
        elif candidates[0].stimulus and all(piece.from_ms == piece.to_ms for piece in candidates):
            findings.faults.append(
                f"{candidates[0].recording.about.source}: the stimulus column names {candidates[0].stimulus} in one "
                "row only. It must name the stimulus in every row of its trial."
            )
        else:
            found = [(piece, trial) for piece in candidates if (trial := _trial(showing, piece, definition))]
            covered = _covered(showing, [trial for _, trial in found])
            if covered > 1.5:
                findings.faults.append(
                    f"{showing.source}: {found[0][1].name} fits both {found[0][0].recording.about.source} "
                    f"and {found[1][0].recording.about.source}. Remove one, or name the stimuli in the recordings."
                )
            elif showing.stimulus and covered < 1:
                found = [] if covered < 0.5 and (candidates[0].stimulus or showing.time_ms is None) else found
                findings.overhanging += [trial.name for _, trial in found]
            paired += [(piece, _offset_ms(showing, piece, definition), trial) for piece, trial in found]
            if not found and candidates[0].stimulus and showing.stimulus:
                findings.faults.append(_clock_fault(showing, candidates[0]))
            elif not found:
                astray.append((showing, candidates[0]))
    if astray and not paired:
        findings.faults.append(_clock_fault(*astray[0]))
    elif astray:
        findings.astray.append(_clock_fault(*astray[0]))
        findings.unrecorded += [f"{subject}/{showing.stimulus or WHOLE_SESSION}" for showing, _ in astray]
    used = {id(piece) for piece, *_ in paired}
    findings.unrated += [f"{subject}/{p.stimulus}" if p.stimulus else subject for p in pieces if id(p) not in used]
    findings.faults += _overlaps(paired)[:1]
    return list(_named([trial for *_, trial in paired], findings))


def _candidates(
    subject: str, pieces: Sequence[Piece], showings: Sequence[Showing], findings: Findings
) -> Iterator[tuple[Showing, list[Piece]]]:
    """Each showing that has ratings, with the pieces in which it can lie."""
    for stimulus in dict.fromkeys(showing.stimulus for showing in showings):
        alike = [showing for showing in showings if showing.stimulus == stimulus]
        named = [piece for piece in pieces if piece.stimulus == stimulus and stimulus]
        candidates = named or [piece for piece in pieces if None in (piece.stimulus, stimulus)]
        if not candidates:
            if any(len(showing.labels) for showing in alike):
                findings.unrecorded.append(f"{subject}/{stimulus}" if stimulus else subject)
        elif len(named) == len(alike):
            yield from ((showing, [piece]) for showing, piece in zip(alike, named, strict=True) if len(showing.labels))
        elif alike[0].span_ms is None and (named or not stimulus) and (len(alike), len(candidates)) != (1, 1):
            findings.faults.append(
                f"{alike[0].source}: {subject} has {len(alike)} ratings and {len(candidates)} recordings of "
                f"{stimulus or 'unnamed stimuli'}, and no time or stimulus_column tells which belongs to which."
            )
        else:
            yield from ((showing, candidates) for showing in alike if len(showing.labels))


def _covered(showing: Showing, trials: Sequence[RecordedTrial]) -> float:
    """The share of a showing that its trials hold."""
    if showing.time_ms is not None or showing.span_ms is None:
        return sum(len(trial.time_ms) for trial in trials) / len(showing.labels) if showing.span_ms else len(trials)
    length_ms = showing.span_ms[1] - showing.span_ms[0]
    return sum(min(np.ptp(trial.time_ms) + SLACK_MS, length_ms) for trial in trials) / length_ms


def _offset_ms(showing: Showing, piece: Piece, definition: Definition) -> float:
    """What to add to a rating's time to get the recording's."""
    about, origin = piece.recording.about, definition.ratings_from
    own_file = piece.stimulus and not any(shown for shown, *_ in about.stimuli)
    if (
        own_file
        and showing.span_ms
        and showing.span_ms[0] + 1000 * definition.ratings_shift_s < DATES_MS < about.start_ms
    ):
        origin = "recording"  # a trial's file has only one start to count from
    return {"trial": piece.from_ms, "recording": about.start_ms, None: 0.0}[origin] + 1000 * definition.ratings_shift_s


def _trial(showing: Showing, piece: Piece, definition: Definition) -> RecordedTrial | None:
    """The ratings that lie within the piece, if any do, and its inputs moved onto their clock."""
    offset_ms = _offset_ms(showing, piece, definition)
    from_ms, to_ms = piece.from_ms - offset_ms, piece.to_ms - offset_ms
    slack_ms = SLACK_MS if showing.stimulus or not piece.stimulus else 0  # or two stretches would share ratings
    if showing.span_ms and (showing.time_ms is None or not piece.stimulus):
        from_ms, to_ms = max(from_ms, showing.span_ms[0]), min(to_ms, showing.span_ms[1])
    if to_ms < from_ms:
        return None
    if showing.time_ms is None:
        time_ms = np.linspace(from_ms, to_ms, round((to_ms - from_ms) / 1000) + 1)
        labels = showing.labels.repeat(len(time_ms), axis=0)
    else:
        rows = (showing.time_ms >= from_ms - slack_ms) & (showing.time_ms <= to_ms + slack_ms)
        time_ms, labels = showing.time_ms[rows], showing.labels[rows]
    if not len(time_ms):
        return None
    about = piece.recording.about
    inputs = cut(piece.recording.inputs, from_ms + offset_ms, to_ms + offset_ms, offset_ms)
    marks = about.marks.between(from_ms + offset_ms, to_ms + offset_ms)
    about = replace(about, marks=replace(marks, places=marks.places - [0, offset_ms, offset_ms]), stimuli=[])
    stimulus = showing.stimulus or piece.stimulus or WHOLE_SESSION
    name = f"{showing.subject}/{stimulus}"
    return RecordedTrial(showing.subject, stimulus, name, inputs, time_ms, labels, showing.time_ms is None, about=about)


def _clock_fault(showing: Showing, piece: Piece) -> str:
    span_ms = showing.span_ms or (np.nan, np.nan)
    what = f"{showing.subject}/{showing.stimulus}" if showing.stimulus else showing.subject
    undated = " If they are times of day, write them with their dates." if span_ms[0] < DATES_MS < piece.from_ms else ""
    return (
        f"{showing.source}: the ratings of {what} run {_in_words(*span_ms)}, but their recording, "
        f"{piece.recording.about.source}, {_in_words(piece.from_ms, piece.to_ms)}. "
        'If the ratings count from the start of each trial or recording, set ratings_from = "trial" or "recording". '
        f"If they have another unit or time zone, set ratings_time_unit or ratings_shift_s.{undated}"
    )


def _in_words(from_ms: float, to_ms: float) -> str:
    if DATES_MS < from_ms <= to_ms < EPOCH_MS[1]:
        first, last = (f"{datetime.fromtimestamp(ms / 1000, UTC):%Y-%m-%d %H:%M:%S}" for ms in (from_ms, to_ms))
        return f"from {first} to {last} UTC"
    return f"from {from_ms / 1000:.13g} to {to_ms / 1000:.13g} s"


def _overlaps(paired: Sequence[tuple[Piece, float, RecordedTrial]]) -> list[str]:
    """Faults for trials that claim the same time of one recording."""
    spans = sorted(
        (trial.about.source, trial.time_ms[0] + offset_ms, trial.time_ms[-1] + offset_ms, trial.name)
        for _, offset_ms, trial in paired
    )
    return [
        f"{source}: the ratings of {name} and {later} cover the same time of this recording. Rate each moment once. If "
        'the times start anew in each trial, the recordings must name the stimulus too, with ratings_from = "trial".'
        for (source, _, end_ms, name), (other, start_ms, _, later) in pairwise(spans)
        if source == other and start_ms < end_ms - 2 * SLACK_MS
    ]


def _named(trials: Sequence[RecordedTrial], findings: Findings) -> Iterator[RecordedTrial]:
    shown: Counter[str] = Counter()
    for trial in trials:
        shown[trial.name] += 1
        if shown[trial.name] > 1:
            trial = replace(trial, name=f"{trial.name}#{shown[trial.name]}")
            findings.repeated.append(trial.name)
        steps_ms = np.diff(trial.time_ms)
        if len(steps_ms) and steps_ms.max() > max(LONG_PAUSE_MS, 10 * np.median(steps_ms)):
            findings.paused.append(trial.name)
        yield trial
