"""`blend`: a run made of the learners of several runs, with weights fitted on their out-of-fold predictions."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_kit.competition.layout import FoldId
from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic
from epic_kit.core.progress import log
from epic_kit.evaluation import sample
from epic_kit.evaluation.comparison import require_same_data
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.run import ANOTHER_FOLDER, FORMAT_VERSION, Run, exclusive, library_versions
from epic_kit.jobs.training import Training
from epic_kit.models.learners import TRANSFORMER, Learner, free_name
from epic_kit.models.predictions import BasePredictions, resampled
from epic_kit.reporting.runs import Folders, folders_of

SAME_FEATURES = {"inputs", "channels", "normalise", "smoothing_s", "settling"}


def blend(runs: Folders, run_dir: Path | str) -> Training:
    """Blend finished runs on the same data into `run_dir`, which then stands on its own. No model is run.

    The anchors, the cohort and the shared settings are those of the first run that has the most stages.
    """
    folder = Path(run_dir)
    folders = folders_of(runs)
    if folder.resolve() in {each.resolve() for each in folders}:
        raise EpicError(f"{folder} holds a run already, and is among those to blend. {ANOTHER_FOLDER}")
    if len({each.resolve() for each in folders}) < max(2, len(folders)):
        raise EpicError("Name at least two runs to blend, each once.")
    sources = sorted(map(Run.open, folders), key=lambda run: (-len(run.stages), -run.format_version))
    first, outcomes = sources[0], [run.outcomes() for run in sources]
    tasks = list(outcomes[0])
    for other, own in zip(sources[1:], outcomes[1:], strict=True):
        require_same_data(first, other, tasks, list(own))

    renamed: list[dict[str, Learner]] = []
    learners: list[Learner] = []
    for run in sources:
        renamed.append({})
        for learner in run.learners:
            taken = [each.name for each in learners] + ([] if learner.kind == "transformer" else [TRANSFORMER])
            learners.append(replace(learner, name=free_name(learner.name, taken)))
            renamed[-1][learner.name] = learners[-1]
    settings = first.settings.model_copy(update={"model": tuple(learner.name for learner in learners)})
    names = [run.folder.resolve().name for run in sources]
    new = replace(first, folder=folder, settings=settings, learners=learners, blend_of=names)
    new = replace(new, extractors=_extractors(sources, renamed))
    new = replace(new, versions=library_versions(), format_version=FORMAT_VERSION)
    blended = {task: _blended(new, task, sources, [own[task] for own in outcomes], renamed) for task in tasks}

    if fewer := [task for task in tasks if len({len(own[task].held) for own in outcomes}) > 1]:
        log.warning(
            "The runs have different numbers of members, so the weights are fitted and validated only on the splits "
            "that all have: %d in %s.",
            len(blended[fewer[0]].held),
            fewer[0],
        )
    with exclusive(folder):
        if (folder / "run.json").exists() and not _unfinished(folder, new):
            raise EpicError(f"{folder} holds a run already. {ANOTHER_FOLDER}")
        new.save()
        for task in tasks:
            new.save_data_record(task, first.data_record(task))
        for task, outcome in blended.items():
            for run, copies in zip(sources, renamed, strict=True):
                for learner in run.learners:
                    for member in range(outcome.members_of(copies[learner.name].name)):
                        _copy_member(
                            learner.path(run.folder / task, member), copies[learner.name].path(folder / task, member)
                        )
            features = {(x.settings.model_dump_json(include=SAME_FEATURES), *new.extractors_of(x)) for x in learners}
            if len(features) == 1 and len(outcome.held) == len(outcomes[0][task].held):
                _copy(first.folder / task / sample.FILE, folder / task / sample.FILE)
            outcome.save(new.outcome_path(task))
    return Training.of(new, tasks)


def _extractors(sources: Sequence[Run], renamed: Sequence[dict[str, Learner]]) -> list[dict[str, Any]]:
    """Those of all the runs, each with the learners that read it."""
    found: dict[str, dict[str, Any]] = {}
    for run, copies in zip(sources, renamed, strict=True):
        for stored in run.extractors:
            record = found.setdefault(name := stored["name"], stored | {"learners": []})
            if record["fingerprint"] != stored["fingerprint"]:
                raise EpicError(f"The runs have different extractors of the name {name!r}. Give each its own name.")
            record["learners"] += [copies[x.name].name for x in run.learners if name in run.extractors_of(x)]
    return list(found.values())


def _blended(
    new: Run, task: str, sources: Sequence[Run], outcomes: Sequence[Outcome], renamed: Sequence[dict[str, Learner]]
) -> Outcome:
    first, splits = outcomes[0], min(len(outcome.held) for outcome in outcomes)
    parts = [first.test, *first.held[:splits]]
    values = [{name: rows for name, rows in part.values.items() if "." not in name} for part in parts]
    usual: dict[str, np.ndarray] = {}
    for run, outcome, learners in zip(sources, outcomes, renamed, strict=True):
        usual |= {learners[name].name: rows for name, rows in outcome.usual.items()}
        for part, own, terms in zip(parts, [outcome.test, *outcome.held], values, strict=False):
            if not _same_trials(part, own):
                raise EpicError(
                    f"The runs in {sources[0].folder} and {run.folder} were validated on other splits of {task}. Train "
                    "them with the same split_seed, and with the same members if that is above 5."
                )
            times = [list(each.by_trial(each.time_ms).values()) for each in (own, part)]
            for term, rows in own.values.items():
                name, dot, kind = term.partition(".")
                if dot:
                    terms[f"{learners[name].name}.{kind}"] = resampled(rows, *times).astype(np.float32)
    test, *held = (replace(part, values=dict(sorted(terms.items()))) for part, terms in zip(parts, values, strict=True))
    if (priors := first.blend) is None:
        from epic_kit.competition.scenarios import BLENDS

        priors = BLENDS[FoldId.parse(task).scenario]
    weights, held_weights = priors.fit(held, new.settings)
    return replace(first, test=test, held=held, weights=weights, held_weights=held_weights, blend=priors, usual=usual)


def _same_trials(a: BasePredictions, b: BasePredictions) -> bool:
    return np.array_equal(a.names, b.names) and np.allclose(a.time_ms[a.starts], b.time_ms[b.starts], rtol=0, atol=100)


def _unfinished(folder: Path, new: Run) -> bool:
    """Whether the folder holds this very blend, cut short."""
    old = Run.open(folder)
    return old.blend_of == new.blend_of and not all(old.outcome_path(task).exists() for task in old.started() or ["-"])


def _copy_member(source: Path, target: Path) -> None:
    _copy(source, target)
    _copy(source.with_suffix(".jsonl"), target.with_suffix(".jsonl"))


def _copy(source: Path, target: Path) -> None:
    if source.exists():
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
