"""`submit`: a run's ensemble as a checked zip."""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.archive import submission_name, template_path
from epic_kit.competition.submission.check import check_contents
from epic_kit.competition.submission.references import Ratings
from epic_kit.core.constants import (
    DEFAULT_RUN,
    DEFAULT_SUBMISSIONS,
    DEFAULT_TEAM,
    DIMENSIONS,
    Ablation,
    BackendName,
    Device,
)
from epic_kit.core.errors import EpicError
from epic_kit.core.files import atomic, require_writable
from epic_kit.evaluation.results import final_traces
from epic_kit.evaluation.run import Run
from epic_kit.models.learners import TRANSFORMER, Compute
from epic_kit.models.predictions import Stage

OFFICIAL_FOLDS = {1: 1, 2: 5, 3: 4, 4: 2}
DECIMALS = 4
COHORT_NOTE = (
    "The cohort pools the unlabelled test physiology of everyone who watched a video, as the competition's rules "
    "allow. Training with --no-cohort does without."
)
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

    def __fspath__(self) -> str:
        """It can be given wherever its zip can."""
        return str(self.path)


def submit(
    run_dir: Path | str = DEFAULT_RUN,
    out: Path | str = DEFAULT_SUBMISSIONS,
    *,
    team: str = DEFAULT_TEAM,
    attempt: int | None = None,
    ablate: Ablation | None = None,
    data: Path | str | None = None,
    model: Any = None,
    extractors: Sequence[Any] = (),
    device: Device = "auto",
    backend: BackendName = "auto",
) -> Submission:
    """Write and check `out/EPiC23_<team>_Attempt_<n>.zip`; by default the next attempt. Nothing is overwritten.

    An ablation is no entry, and is named `Ablation_<ablate>_<n>.zip`. Only `ablate="physiology"` reads the data again,
    from `data` or from where training found it, and runs the members, for which it takes the arguments after `data`.
    """
    if ablate not in (None, *get_args(Ablation)):
        raise EpicError(f"Unknown ablation {ablate!r}; choose from {', '.join(get_args(Ablation))}.")
    if model is not None and ablate != "physiology":
        raise EpicError(
            "A zip holds the blend of all the run's models, and --model is only for --ablate physiology. To submit "
            "one model alone, train it into a --run-dir of its own."
        )
    if Path(out).suffix.lower() == ".zip" and not Path(out).is_dir():
        raise EpicError(
            f"--out names the folder for the zip, not {out}. The zip's name comes from --team and --attempt."
        )
    submission_name(team, attempt or 0)  # refuses a bad team or number
    prefix = f"Ablation_{ablate}_" if ablate else submission_name(team, 0).removesuffix("0.zip")
    path = Path(out) / f"{prefix}{_next_number(Path(out), prefix) if attempt is None else attempt}.zip"
    _require_new(path)
    require_writable(path)
    run = Run.open(run_dir)
    if run.is_study:
        raise EpicError(f"The run in {run.folder} is of a study, which has no zip. `epic report` shows its results.")
    if ablate == "physiology":
        from epic_kit.competition.noise import with_noise

        outcomes = with_noise(run, Path(data) if data else None, model, extractors, Compute(device, backend))
    else:
        outcomes = run.outcomes()
    stage: Stage = run.final_stage
    if ablate == "anchor":
        stage = "physiology"
    elif ablate == "cohort" and stage == "cohort":
        stage = "network"
    folds = {FoldId.parse(task): outcome for task, outcome in outcomes.items()}
    ratings = {
        (fold_id, name): trace
        for fold_id, outcome in folds.items()
        for name, trace in final_traces(run, outcome, stage).items()
    }
    notes = [f"This is an ablation: {ABLATIONS[ablate]}."] if ablate else []
    notes += ([COHORT_NOTE] if stage == "cohort" else []) + _coverage(list(folds))

    with atomic(path) as scratch:
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in (_describe(run, list(folds), team, ablate, notes) | _tables(ratings)).items():
                archive.writestr(name, content)
        if faults := check_contents(scratch, {key: time_ms for key, (time_ms, _) in ratings.items()}).faults:
            raise EpicError("\n".join([f"{path} failed its check, and was not written:", *faults[:10]]))
        _require_new(path)
    return Submission(path, len(ratings), list(outcomes), notes)


def _next_number(out: Path, prefix: str) -> int:
    pattern = re.compile(rf"{re.escape(prefix)}([0-9]+)\.zip", re.IGNORECASE)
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
    named = [learner.built_in or f"FILE.py:{learner.name}" for learner in run.learners]
    models = "" if named == list(run.settings.model) else "".join(f" --model {name}" for name in named)
    commands = [f"epic train --config settings.toml --data DATA {each}{models}" for each in _selections(folds)]
    configs = {"settings.toml": run.stored_settings}
    if run.blend_of:
        configs |= {f"settings_{x.name}.toml": x.settings.model_dump() for x in run.learners}
        commands = [
            f"epic train --config settings_{x.name}.toml --data DATA {each} --model {name} --run-dir {x.name}"
            for x, name in zip(run.learners, named, strict=True)
            for each in _selections(folds)
        ] + [f"epic blend {' '.join(run.settings.model)} --run-dir {DEFAULT_RUN.as_posix()}"]
    commands.append(f'epic submit --team "{team}"' + (f" --ablate {ablate}" if ablate else ""))
    kinds = [
        "multi-scale Transformers (Vu et al. 2023)" if x.kind == TRANSFORMER else f"`{x.recipe}`" for x in run.learners
    ]
    readme = [
        f"# EPiC 2023 entry of {team}",
        f"Made with epic-kit {own} on Python {python}: an ensemble of {' and '.join(dict.fromkeys(kinds))}, "
        f"preset `{run.settings.preset}`, reading {', '.join(run.settings.channels)}. Each fold's predictions "
        "depend only on that fold's training files and unlabelled test files.",
        *notes,
        f"To reproduce it, install epic-kit {own} and `requirements.txt`, and with the competition's data in DATA:",
        "\n".join(f"    {command}" for command in commands),
    ]
    brought = [f"the model {x.name}" for x in run.learners if not x.built_in]
    brought += [f"the extractor {x['name']} (given to `epic_kit.train` from Python)" for x in run.extractors]
    if brought:
        readme.append(
            f"It also needs the team's own code for {' and '.join(brought)}, and the libraries that this imports. "
            "They are not in this zip."
        )
    texts = {
        "README.md": "\n\n".join(readme),
        **{name: "\n".join(f"{k} = {json.dumps(v)}" for k, v in values.items()) for name, values in configs.items()},
        "requirements.txt": "\n".join(f"{name}=={version.partition('+')[0]}" for name, version in versions.items()),
    }
    return {name: f"{text}\n".encode() for name, text in texts.items()}


def _selections(folds: list[FoldId]) -> list[str]:
    if not _coverage(folds):
        return ["--scenario all"]
    return [f"--scenario {f.scenario}" + ("" if f.fold is None else f" --fold {f.fold}") for f in folds]
