"""`predict`: valence and arousal for any recordings, from physiology alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from epic_kit.competition.layout import parse_name
from epic_kit.core.clips import as_clips
from epic_kit.core.constants import DEFAULT_RUN, DIMENSIONS, HIGHEST, LOWEST, NEUTRAL, Device
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.core.progress import progress
from epic_kit.core.series import interpolate
from epic_kit.core.trials import Trial
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.summary import summarise
from epic_kit.io.inputs import load_inputs
from epic_kit.io.options import ReadOptions
from epic_kit.models.inference import infer
from epic_kit.models.transformer.backend import choose_backend
from epic_kit.models.windows import input_count


@dataclass(frozen=True)
class Prediction:
    frames: dict[Path, pd.DataFrame]  # by recording: time, valence, arousal, valence_sd, arousal_sd, gap
    members: int
    validation_rmse: float  # of a prediction from physiology alone,
    constant_rmse: float  # and of answering 5, on the run's validation files
    notes: list[str]


def predict(
    files: Sequence[Path | str] | Path | str,
    run_dir: Path | str = DEFAULT_RUN,
    out: Path | str | None = None,
    *,
    same_subject: bool = False,
    device: Device = "auto",
) -> Prediction:
    """Average the members of all the run's folds, at 20 Hz. With `out`, write a CSV file there for each recording.

    Recordings are scaled by subject: by the id in `sub_<S>_vid_<V>.csv`, else each alone, unless `same_subject`.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, Path | str) else files)]
    if not paths:
        raise EpicError("Name at least one recording to predict.")
    targets = _targets(paths, Path(out)) if out else {}
    run = Run.open(Path(run_dir))
    settings, outcomes = run.settings, run.outcomes()
    trials = []
    for place, each in enumerate(load_inputs(paths, settings.inputs, ReadOptions.of(channels=settings.channels))):
        subject, video = parse_name(paths[place].name) or (-1 - place, 0)
        time_ms = each.about.start_ms + 50 * np.arange(round((each.about.end_ms - each.about.start_ms) / 50) + 1)
        trials.append(Trial(str(subject), str(video), paths[place].stem, each.inputs, time_ms, None))
    for path, trial in zip(paths, trials, strict=True):
        if np.isnan(trial.inputs.values).all():
            raise EpicError(f"{path}: every sensor is empty, stuck or only noise, so there is nothing to predict from.")
    if same_subject:
        trials = [replace(trial, subject="0") for trial in trials]
    clips = [clip.every(settings.stride_s) for clip in as_clips(trials, settings)]
    backend = choose_backend(device, "auto", settings, input_count(settings, len(trials[0].inputs.names)))
    ratings = []
    with progress("Predicting", len(outcomes)) as advance:
        for fold_id, outcome in outcomes.items():
            for outputs in infer(run, backend, fold_id, [clips] * len(outcome.held)):
                ratings.append((NEUTRAL + outcome.weights["physiology"] * outputs[:, :2]).clip(LOWEST, HIGHEST))
            advance(1)

    rows = np.hstack([np.mean(ratings, 0), np.std(ratings, 0)])
    columns = [*DIMENSIONS, *(f"{name}_sd" for name in DIMENSIONS)]
    frames = {}
    parts = np.split(rows, np.cumsum([len(clip.time_ms) for clip in clips[:-1]], dtype=int))
    for path, trial, clip, part in zip(paths, trials, clips, parts, strict=True):
        frames[path] = frame = pd.DataFrame(interpolate(part, clip.time_ms, trial.time_ms), columns=columns)
        frame.insert(0, "time", trial.time_ms)
        frame["gap"] = np.isnan(trial.inputs.at(trial.time_ms)).mean(1)
    for path, target in targets.items():
        with output(target) as scratch:
            frames[path].round(4).to_csv(scratch, index=False)

    scores = summarise(outcomes, settings).rmse.values()
    rmse, constant = (float(np.mean([own[stage] for own in scores])) for stage in ("physiology", "constant"))
    notes = [
        f"These predictions have no anchor and no cohort. On the run's validation files such predictions have an RMSE "
        f"of {rmse:.3f}; always answering 5 has {constant:.3f}. The spread is the members' disagreement, not the error."
    ]
    if settings.normalise and 1 in Counter(trial.subject for trial in trials).values():
        notes.append(
            "A subject's only recording is scaled by itself, which hides how it differs from that subject's usual "
            "state: expect less than validation shows. Give several recordings of one person with --same-subject."
        )
    return Prediction(frames, len(ratings), rmse, constant, notes)


def _targets(paths: Sequence[Path], out: Path) -> dict[Path, Path]:
    targets = {path: out / f"{path.stem}.csv" for path in paths}
    name, count = Counter(path.stem.casefold() for path in paths).most_common(1)[0]
    if count > 1:
        raise EpicError(f"{count} recordings are named {name}, and their predictions would share one file in {out}.")
    for target in targets.values():
        require_writable(target, paths)
    return targets
