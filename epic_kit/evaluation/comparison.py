"""What it takes to hold runs against each other: the same data, the same trials, and the choices that differ."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epic_kit.core.errors import EpicError
from epic_kit.evaluation.results import Results
from epic_kit.evaluation.run import Run, differing

SLACK_MS = 1000  # by which one run's span of a trial may fall short of another's, and still count as all of it


def require_same_data(first: Run, other: Run, tasks: Sequence[str], other_tasks: Sequence[str]) -> None:
    pair = f"The runs in {first.folder} and {other.folder}"
    if lone := sorted(set(tasks) ^ set(other_tasks)):
        raise EpicError(f"{pair} have other folds: only one has {lone[0]}.")
    for task in tasks:
        if changed := differing(first.data_record(task)["hashes"], other.data_record(task)["hashes"]):
            raise EpicError(f"{pair} are of other data: they differ in {changed[0]}.")


def paired(runs: Sequence[Results]) -> list[Results]:
    """Each run's results on the trials and the spans that all have predicted, at the first run's times and truth."""
    first = runs[0]
    if all(own.keys == first.keys and np.array_equal(own.time_ms, first.time_ms) for own in runs):
        return list(runs)
    traces, shared = [own.traces(own.truth) for own in runs], {}
    for key, (time_ms, _) in traces[0].items():
        if all(key in own for own in traces):
            starts_ms, ends_ms = np.transpose([own[key][0][[0, -1]] for own in traces])
            if (within := (time_ms >= starts_ms.max() - SLACK_MS) & (time_ms <= ends_ms.min() + SLACK_MS)).any():
                shared[key] = time_ms[within]
    if not shared:
        raise EpicError("The runs were validated on different trials. Train them with the same split_seed.")
    first, *others = (own.at(shared) for own in runs)
    return [first, *(replace(own, truth=first.truth) for own in others)]


def differences(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """For each run, its value of every choice in which any two differ, as a number, a truth value or text."""
    recipes = {(learner.name, learner.recipe) for run in runs for learner in run.learners}
    names = [name for name, _ in recipes]
    chosen = []
    for run in runs:
        models = [f"{x.name}: {x.recipe}" if names.count(x.name) > 1 else x.name for x in run.learners]
        own = {key: value for key, value in run.description.items() if not key.startswith("the model ")}
        own |= {"model": models, "blend_of": run.blend_of, "format": run.format_version, "tracks": run.tracks_version}
        chosen.append({key: _plain(value) for key, value in own.items()})
    keys = [key for key, value in chosen[0].items() if any(own[key] != value for own in chosen)]
    return [{key: own[key] for key in keys} for own in chosen]


def _plain(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return "+".join(part if isinstance(part, str) else f"{part:.12g}" for part in value) or "none"
