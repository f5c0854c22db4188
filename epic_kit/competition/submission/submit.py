"""`submit`: a run's ensemble as a checked zip."""

import io
import json
import re
import zipfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.archive import submission_name, template_path
from epic_kit.competition.submission.check import check_contents
from epic_kit.competition.submission.references import Ratings
from epic_kit.core.constants import DEFAULT_RUN, DEFAULT_SUBMISSIONS, DEFAULT_TEAM, DIMENSIONS, Ablation
from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic
from epic_kit.evaluation.run import Run
from epic_kit.models.evidence import COHORT_NOTE, Stage

OFFICIAL_FOLDS = {1: 1, 2: 5, 3: 4, 4: 2}
DECIMALS = 4
ABLATIONS: dict[Ablation, str] = {
    "physiology": "the test physiology was replaced by N(0, 1) noise",
    "anchor": "the prediction comes from physiology alone, without anchor or cohort",
    "cohort": "the prediction does without the cohort",
}


@dataclass(frozen=True)
class Submission:
    path: Path
    files: int
    folds: list[str]
    notes: list[str]


def submit(
    run_dir: Path | str = DEFAULT_RUN,
    out: Path | str = DEFAULT_SUBMISSIONS,
    *,
    team: str = DEFAULT_TEAM,
    attempt: int | None = None,
    ablate: Ablation | None = None,
    data: Path | str | None = None,
) -> Submission:
    """Write and check `out/EPiC23_<team>_Attempt_<n>.zip`; by default the next attempt. Nothing is overwritten.

    Only `ablate="physiology"` reads the data again: from `data`, or from where training found it.
    """
    if ablate not in (None, *get_args(Ablation)):
        raise EpicError(f"Unknown ablation {ablate!r}; choose from {', '.join(get_args(Ablation))}.")
    path = Path(out) / submission_name(team, _next_attempt(Path(out), team) if attempt is None else attempt)
    _require_new(path)
    run = Run.open(Path(run_dir))
    outcomes = run.outcomes()
    if ablate == "physiology":
        from epic_kit.competition.ablation import with_noise

        outcomes = with_noise(run, outcomes, Path(data) if data else None)
    stage: Stage = run.final_stage
    if ablate == "anchor":
        stage = "physiology"
    elif ablate == "cohort" and stage == "cohort":
        stage = "network"
    ratings = {
        (fold_id, name): trace
        for fold_id, outcome in outcomes.items()
        for name, trace in outcome.test_traces(outcome.test.predict(stage, outcome.weights)).items()
    }
    notes = [f"This is an ablation: {ABLATIONS[ablate]}."] if ablate else []
    notes += [COHORT_NOTE] * (stage == "cohort") + _coverage(list(outcomes))

    with atomic(path) as scratch:
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in (_describe(run, list(outcomes), team, ablate, notes) | _tables(ratings)).items():
                archive.writestr(name, content)
        if faults := check_contents(scratch, {key: time_ms for key, (time_ms, _) in ratings.items()}).faults:
            raise EpicError("\n".join([f"{path} failed its check, and was not written:", *faults[:10]]))
        _require_new(path)
    return Submission(path, len(ratings), [fold_id.path for fold_id in outcomes], notes)


def _next_attempt(out: Path, team: str) -> int:
    pattern = re.compile(rf"EPiC23_{re.escape(team)}_Attempt_([0-9]+)\.zip", re.IGNORECASE)
    return 1 + max((int(match[1]) for path in out.glob("*") if (match := pattern.fullmatch(path.name))), default=0)


def _require_new(path: Path) -> None:
    if path.exists():
        raise EpicError(f"{path} exists, and an attempt is never overwritten. Leave out --attempt for the next one.")


def _coverage(folds: list[FoldId]) -> list[str]:
    counts = {scenario: sum(fold.scenario == scenario for fold in folds) for scenario in OFFICIAL_FOLDS}
    covered = [
        f"scenario {scenario}" + f" ({count} of {OFFICIAL_FOLDS[scenario]} folds)" * (count < OFFICIAL_FOLDS[scenario])
        for scenario, count in counts.items()
        if count
    ]
    if all(counts[scenario] >= count for scenario, count in OFFICIAL_FOLDS.items()):
        return []
    return [f"Not a full entry: the run covers only {', '.join(covered)}. The organisers need all folds of all four."]


def _tables(ratings: Ratings) -> dict[str, bytes]:
    whole = {key: trace for key, trace in ratings.items() if np.array_equal(trace[0], trace[0].round())}
    return _as_csv(whole, np.int64) | _as_csv({key: ratings[key] for key in ratings if key not in whole}, float)


def _as_csv(ratings: Ratings, time_type: type) -> dict[str, bytes]:
    """Starting the CSV writer costs more than a file does, so all go through it as one table."""
    if not ratings:
        return {}
    time_ms, values = (np.concatenate(parts) for parts in zip(*ratings.values(), strict=True))
    columns = {"time": time_ms.astype(time_type)} | dict(zip(DIMENSIONS, values.round(DECIMALS).T, strict=True))
    pl.DataFrame(columns).write_csv(text := io.BytesIO())
    text.seek(0)
    header = text.readline()
    return {template_path(*key): header + b"".join(islice(text, len(times))) for key, (times, _) in ratings.items()}


def _describe(run: Run, folds: list[FoldId], team: str, ablate: str | None, notes: list[str]) -> dict[str, bytes]:
    """What the competition asks for beside the results: settings, dependencies and a description."""
    versions = dict(run.versions)
    python, own = versions.pop("python"), versions.pop("epic-kit")
    commands = [f"epic train --config settings.toml --data DATA {selection}" for selection in _selections(folds)] + [
        f'epic submit --team "{team}"' + (f" --ablate {ablate}" if ablate else "")
    ]
    readme = [
        f"# EPiC 2023 entry of {team}",
        f"Made with epic-kit {own} on Python {python}: an ensemble of multi-scale Transformers (Vu et al. 2023), "
        f"preset `{run.settings.preset}`, reading {', '.join(run.settings.channels)}. Each fold's predictions "
        "depend only on that fold's training files and unlabelled test files.",
        *notes,
        f"To reproduce it, install epic-kit {own} and `requirements.txt`, and with the competition's data in DATA:",
        "\n".join(f"    {command}" for command in commands),
    ]
    settings = run.settings.model_dump()
    texts = {
        "README.md": "\n\n".join(readme),
        "settings.toml": "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items()),
        "requirements.txt": "\n".join(f"{name}=={version.partition('+')[0]}" for name, version in versions.items()),
    }
    return {name: f"{text}\n".encode() for name, text in texts.items()}


def _selections(folds: list[FoldId]) -> list[str]:
    if not _coverage(folds):
        return ["--scenario all"]
    return [f"--scenario {f.scenario}" + ("" if f.fold is None else f" --fold {f.fold}") for f in folds]
