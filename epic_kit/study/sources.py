"""Where a study's recordings and ratings come from: files that fit a pattern, or data frames."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epic_kit.core.errors import EpicError
from epic_kit.io.columns import read_columns
from epic_kit.io.options import TIME
from epic_kit.io.recording import is_recording
from epic_kit.study.definition import Definition
from epic_kit.study.ids import as_id, column_named, in_order

_PARTS = re.compile(r"(\{subject\}|\{stimulus\}|\*)")


@dataclass(frozen=True)
class Source:
    """A file or a data frame, with the ids that its path or its key gives."""

    content: Any
    name: str
    subject: str | None = None
    stimulus: str | None = None


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name == "__MACOSX"


def matches(folder: Path, pattern: str, faults: list[str], subjects: Collection[str] = ()) -> list[Source]:
    """The files and folders that fit a pattern with {subject}, {stimulus} and *, none of which spans folders.

    Where a name can be divided in several ways, the subject is one of `subjects`, or else as short as it can be.
    """
    parts = _PARTS.split(Path(os.path.expanduser(pattern.replace("\\", "/"))).as_posix())  # noqa: PTH111
    wildcards = "".join("*" if _PARTS.fullmatch(part) else glob.escape(part) for part in parts)
    known = "|".join(map(re.escape, sorted(subjects, key=len, reverse=True)))
    expressions = [_expression(parts, subject) for subject in (known or "(?!)", "[^/]+?", "[^/]*?[0-9][^/]*?")]
    found, doubts = [], []
    for name in in_order(Path(name).as_posix() for name in glob.glob(wildcards, root_dir=folder)):  # noqa: PTH207
        listed, shortest, numbered = (expression.fullmatch(name) for expression in expressions)
        hidden = any(is_hidden(part) for part in Path(name).parts if part not in pattern)
        if hidden or not (match := listed or shortest):
            continue
        if not parts[-1] and not is_recording(folder / name):  # with no suffix, the pattern fits any stray file
            continue
        ids = match.groupdict()
        subject, stimulus = (as_id(ids[kind]) if kind in ids else None for kind in ("subject", "stimulus"))
        found.append(Source(folder / name, str(folder / name), subject, stimulus))
        if not listed and numbered and numbered.groupdict() != ids:  # as in patient_01_film
            doubts.append(
                f"{folder / name}: the subject could be {ids['subject']!r} or {numbered['subject']!r}. Write the fixed "
                f'part of the name into "{pattern}", or put the files into one folder for each subject.'
            )
    faults += doubts[:1]
    return found


def _expression(parts: list[str], subject: str) -> re.Pattern[str]:
    expression = ""
    for part in parts:
        name = part.strip("{}")
        if not _PARTS.fullmatch(part):
            expression += re.escape(part)
        elif part == "*":
            expression += "[^/]*"
        elif f"(?P<{name}>" in expression:
            expression += f"(?P={name})"
        else:
            expression += f"(?P<{name}>{subject if name == 'subject' else '[^/]+?'})"
    return re.compile(expression)


def frames_of(recordings: Any, ratings: Any, definition: Definition) -> tuple[list[Source], list[Source]]:
    """The sources of `Study.from_frames`."""
    if isinstance(recordings, Mapping):
        recorded = _keyed(recordings, "recording")
    else:
        recorded = list(_divided(_frame(recordings, "recordings"), definition))
    if isinstance(ratings, Mapping):
        return recorded, _keyed(ratings, "ratings")
    return recorded, [_source(ratings, "the ratings")]


def _frame(given: Any, name: str) -> Any:
    import pandas as pd

    if not isinstance(given, pd.DataFrame):
        raise EpicError(f"Expected a pandas data frame as {name}, but got {type(given).__name__}.")
    return given.reset_index() if any(given.index.names) and not set(given.index.names) & set(given) else given


def _source(given: Any, name: str, *ids: str) -> Source:
    if isinstance(given, str | os.PathLike):
        return Source(Path(given), str(given), *ids)
    return Source(_frame(given, name), name, *ids)


def _keyed(given: Mapping[Any, Any], kind: str) -> list[Source]:
    sources = []
    for key, content in given.items():
        ids = [as_id(part) for part in (key if isinstance(key, tuple) else [key])]
        if len(ids) not in (1, 2) or not all(ids):
            raise EpicError(f"The key {key!r} must be a subject, or a pair of a subject and a stimulus.")
        sources.append(_source(content, f"the {kind} of {'/'.join(ids)}", *ids))
    return sources


def _divided(frame: Any, definition: Definition) -> Iterator[Source]:
    """One long frame as a session for each subject or, where the time starts anew, as a recording for each trial."""
    subject = column_named(frame.columns, definition.subject_columns)
    stimulus = column_named(frame.columns, definition.stimulus_columns)
    if subject is None or frame[subject].isna().any():
        raise EpicError(
            f"Every row of the recordings needs a subject, in the column {definition.subject_columns[0]!r}."
        )
    for key, session in frame.groupby(subject, sort=False, observed=True):
        name = f"the recording of {as_id(key)}"
        if stimulus is None:
            yield Source(session, name, as_id(key))
        elif _on_one_clock(session, definition):
            yield Source(session.rename(columns={stimulus: definition.stimulus_columns[0]}), name, as_id(key))
        else:
            for shown, trial in session.groupby(stimulus, sort=False, observed=True):
                yield Source(trial.drop(columns=stimulus), f"{name}/{as_id(shown)}", as_id(key), as_id(shown))


def _on_one_clock(session: Any, definition: Definition) -> bool:
    time = dict(definition.options().sensors).get(TIME, TIME)
    time_ms = read_columns(session, times=[time], time_unit="ms").times_ms.get(time)  # the unit changes no order
    return time_ms is None or not (time_ms[1:] < time_ms[:-1]).any()
