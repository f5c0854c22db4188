"""Guessing the pattern, with {subject} and {stimulus}, that a set of paths follows."""

import re
from collections.abc import Collection, Sequence

from epic_kit.core.constants import SENSORS
from epic_kit.core.sensors import canonical_sensor, words_of

SUBJECT_WORDS = ("subject", "participant", "sub", "subj", "pp", "p", "pid", "vp", "person", "user", "id")
STIMULUS_WORDS = ("stimulus", "stim", "video", "vid", "film", "clip", "movie", "song", "condition", "task", "trial")

Field = list[str]  # one part of the paths, as each of them has it


def pattern_of(paths: Sequence[str], subjects: Collection[str] = (), stimuli: Collection[str] = ()) -> str:
    """The pattern of relative paths of equal depth. `subjects` and `stimuli` are ids that are known from elsewhere."""
    fields: list[Field] = []
    for names in zip(*(path.split("/") for path in paths), strict=True):
        fields += [*_fields(names), ["/"] * len(paths)]
    fields = _with_known(_with_known(fields[:-1], subjects), stimuli)
    varying = [place for place, field in enumerate(fields) if len(set(field)) > 1]

    def fit(place: int, known: Collection[str], words: Sequence[str], others: Sequence[str]) -> tuple[int, int]:
        label = words_of(_prefix(fields[place]))
        label = label or words_of("".join(field[0] for field in fields[max(place - 2, 0) : place] if field[0] != "/"))
        return len(set(known) & set(fields[place])), len(set(label[-1:]) & set(words)) - len(
            set(label[-1:]) & set(others)
        )

    subject = max(varying, key=lambda place: fit(place, subjects, SUBJECT_WORDS, STIMULUS_WORDS), default=None)
    roles = {}
    if subject is not None:
        roles = {"{subject}": fields[subject]}
        # A stimulus varies within a subject and recurs among them, unlike a date or a device's number.
        shown = [
            place
            for place in varying
            if len(set(zip(fields[subject], fields[place], strict=True)))
            > max(map(_count, (fields[subject], fields[place])))
            and not all(canonical_sensor(name) in SENSORS for name in fields[place])
        ]
        if shown:
            roles["{stimulus}"] = fields[
                max(shown, key=lambda place: fit(place, stimuli, STIMULUS_WORDS, SUBJECT_WORDS))
            ]
    return "".join(
        next((role for role, own in roles.items() if own == field), "*") if place in varying else field[0]
        for place, field in enumerate(fields)
    )


def _prefix(field: Field) -> str:
    """What stands before the first digit, if that is the same in all."""
    prefixes = {re.split("[0-9]", text)[0] for text in field}
    return prefixes.pop() if len(prefixes) == 1 else ""


def _count(field: Field) -> int:
    return len(set(field))


def _fields(names: Sequence[str]) -> list[Field]:
    """Names, divided at their punctuation. The last part that varies takes the words that only some have."""
    tokens = [re.split(r"([\W_]+)", name) for name in names]
    shortest, tail = min(map(len, tokens)), 0
    if shortest == max(map(len, tokens)):
        return [list(field) for field in zip(*tokens, strict=True)]
    while tail < shortest - 1 and len({own[-1 - tail] for own in tokens}) == 1:
        tail += 1
    head = shortest - tail - 1
    parts = [[*own[:head], "".join(own[head : len(own) - tail]), *own[len(own) - tail :]] for own in tokens]
    return [list(field) for field in zip(*parts, strict=True)]


def _with_known(fields: list[Field], known: Collection[str]) -> list[Field]:
    """Join parts, as in sub-01, or take a prefix off one, as in S01, if that gives more of the known ids."""
    best, found = fields, max(len(set(known) & set(field)) for field in fields)
    for first in range(len(fields)):
        for stop in range(first + 1, len(fields) + 1):
            joined = ["".join(parts) for parts in zip(*fields[first:stop], strict=True)]
            prefix = _prefix(joined)
            for cut in (0, len(prefix)):
                ids = [text[cut:] for text in joined]
                if "/" not in joined[0] and (count := len(set(known) & set(ids))) > found:
                    best, found = [*fields[:first], *[[prefix] * len(ids)] * bool(cut), ids, *fields[stop:]], count
    return best
