"""From a task's trained members to its outcome: every source's base predictions, and their blend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from epic_kit.core.clips import Clip, by_stimulus
from epic_kit.core.metrics import means
from epic_kit.core.series import interpolate
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan
from epic_kit.models.cohort import pooled_during
from epic_kit.models.learners import Learner, Model
from epic_kit.models.predictions import ANCHOR, COHORT, DIRECT, MEAN, RESIDUAL, SHARED, BasePredictions, resampled
from epic_kit.models.windows import presence

USUAL_WINDOWS = 512  # of a member's examples, over which its usual output is taken


@dataclass(frozen=True)
class Outputs:
    """What a learner's members say about a task, at the learner's stride and less their usual outputs."""

    test: np.ndarray  # [members, rows, outputs]
    held: list[np.ndarray]  # for each split, [1, rows, outputs]
    usual: np.ndarray  # [members, outputs]


def outputs_of(plan: Plan, learner: Learner, model: Model, folder: Path) -> Outputs:
    """Ask the members, which are saved in `folder`."""
    stride_s, splits = learner.settings.stride_s, range(len(plan.splits))
    paths = [learner.path(folder, split) for split in splits]
    held = [[clip.every(stride_s) for clip in split.held] for split in plan.splits]
    seen = [_sample(plan.examples(split).clips) if learner.settings.anchor else [] for split in splits]
    both = model.predict(paths, [clips + more for clips, more in zip(held, seen, strict=True)])
    ends = [sum(len(clip.time_ms) for clip in clips) for clips in held]
    usual = np.array([rows[end:].sum(0) / max(len(rows) - end, 1) for rows, end in zip(both, ends, strict=True)])
    validated = [(rows[:end] - own)[None] for rows, end, own in zip(both, ends, usual, strict=True)]
    return Outputs(
        ensemble_outputs(model, paths, [clip.every(stride_s) for clip in plan.test], usual), validated, usual
    )


def ensemble_outputs(model: Model, paths: Sequence[Path], clips: list[Clip], usual: np.ndarray | None) -> np.ndarray:
    """[members, rows, outputs] on the same clips."""
    outputs = np.stack(model.predict(paths, [clips] * len(paths)))
    return outputs if usual is None else outputs - usual[:, None]


def evaluate(plan: Plan, learners: Sequence[Learner], outputs: Mapping[str, Outputs]) -> Outcome:
    """Predict each split's held trials and the test trials, and fit the blend on the former."""
    ratings = [plan.mean_rating(split) for split in range(len(plan.splits))]
    held = [
        _gather(
            plan, split.known, split.held, {each: outputs[each.name].held[place] for each in learners}, ratings[place]
        )
        for place, split in enumerate(plan.splits)
    ]
    mean_rating = np.mean(ratings, 0)
    test, doubts = predict_test(plan, {each: outputs[each.name].test for each in learners}, mean_rating)
    weights, held_weights = plan.method.blend.fit(held, plan.settings)
    asked = {trial.name: slice(1 if trial.rated_once else None) for trial in plan.task.test}
    return Outcome(
        test=test,
        weights=weights,
        templates={trial.name: trial.time_ms[asked[trial.name]] for trial in plan.task.test},
        held=held,
        held_weights=held_weights,
        blend=plan.method.blend,
        usual={name: own.usual for name, own in outputs.items()},
        mean_rating=mean_rating,
        truth={trial.name: trial.labels[asked[trial.name]] for trial in plan.task.test if trial.labels is not None},
        doubts=doubts,
        caveat=plan.method.caveat,
    )


def predict_test(
    plan: Plan, outputs: Mapping[Learner, np.ndarray], mean_rating: np.ndarray
) -> tuple[BasePredictions, list[str]]:
    """The base predictions on the test trials, with physiology trusted as far as it deserves; and why not further."""
    test, doubts = _gather(plan, plan.train, plan.test, outputs, mean_rating), []
    if plan.strangers:
        doubts.append(f"throughout the test, {', '.join(plan.strangers)} behave unlike training's")
    elif plan.unfamiliar:
        doubts.append(f"{plan.unfamiliar} of {len(plan.test)} test trials have signals unlike any in training")
    elif silent := int((means(test.trust, test.starts) < 0.5).sum()):
        doubts.append(f"{silent} of {len(plan.test)} test trials have no usable signal")
    if not test.trust.any():
        return test, doubts
    if plan.settings.uses_cohort and (agreement := plan.method.trust.of_test(plan.train, plan.test)) < 1:
        test = replace(test, trust=agreement * test.trust)
        doubts.append(
            "the test's viewers agree less on how the stimuli differ than training's do, so physiology and the cohort "
            f"count {agreement:.0%}"
        )
    return test, doubts


def _gather(
    plan: Plan,
    known: Sequence[Clip],
    clips: Sequence[Clip],
    outputs: Mapping[Learner, np.ndarray],
    mean_rating: np.ndarray,
) -> BasePredictions:
    """No source sees the labels of `clips`."""
    settings, method = plan.settings, plan.method
    rated = [clip.every(min(settings.stride_s, settings.resolution_s)) for clip in clips]
    wanted, times = [clip.unlabelled() for clip in rated], [clip.time_ms for clip in rated]
    lengths = [len(time_ms) for time_ms in times]
    starts, present = np.cumsum([0, *lengths[:-1]]), np.concatenate([presence(clip, settings) for clip in wanted])

    learned: dict[str, np.ndarray] = {}
    for learner, rows in outputs.items():
        rows = resampled(rows, [clip.every(learner.settings.stride_s).time_ms for clip in clips], times)
        kinds = zip((DIRECT, RESIDUAL), np.split(rows * present[:, None], learner.outputs_per_target, -1), strict=False)
        learned |= {learner.name + kind: values for kind, values in kinds}
    values, pooling = dict(learned), np.ones(len(present))
    values[MEAN] = (present[:, None] * mean_rating)[None]
    if settings.anchor:
        values |= {name: np.concatenate(anchor(known, wanted))[None] for name, anchor in method.anchors.items()}
    if settings.uses_cohort:
        viewers = {name: len({clip.subject for clip in own}) for name, own in by_stimulus(wanted).items()}
        pooling = np.repeat(
            [method.trust.of_cohort(viewers[c.stimulus], plan.validated_viewers) for c in wanted], lengths
        )
        values |= _shared(learned, wanted, starts)
        if method.cohort:
            values[COHORT] = np.concatenate(method.cohort(known, wanted)) - values[ANCHOR]
    if (once := np.repeat([clip.rated_once for clip in clips], lengths)).any():  # one rating needs one prediction

        def steadied(rows: np.ndarray) -> np.ndarray:
            return np.where(once, np.repeat(means(rows, starts), lengths, axis=0).T, rows.T).T

        values, present = {name: np.array([*map(steadied, own)]) for name, own in values.items()}, steadied(present)
    return BasePredictions(
        names=np.array([clip.name for clip in clips]),
        subjects=np.array([clip.subject for clip in clips]),
        stimuli=np.array([clip.stimulus for clip in clips]),
        starts=starts,
        time_ms=np.concatenate(times),
        labels=np.concatenate([clip.labels for clip in rated]),
        trust=present,
        pooling=pooling,
        values={name: own.astype(np.float32) for name, own in sorted(values.items())},
    )


def _shared(learned: Mapping[str, np.ndarray], wanted: Sequence[Clip], starts: np.ndarray) -> dict[str, np.ndarray]:
    """Each term's mean over the members, and over the viewers of each stimulus."""
    columns = np.hstack([values.mean(0) for values in learned.values()])
    own = dict(zip(wanted, np.split(columns, starts[1:]), strict=True))
    pooled = np.concatenate(pooled_during(wanted, lambda clip, time_ms: interpolate(own[clip], clip.time_ms, time_ms)))
    return {name + SHARED: part[None] for name, part in zip(learned, np.hsplit(pooled, len(learned)), strict=True)}


def _sample(clips: Sequence[Clip]) -> list[Clip]:
    """About `USUAL_WINDOWS` of the clips' labels, evenly."""
    step = max(1, sum(len(clip.time_ms) for clip in clips) // USUAL_WINDOWS)
    firsts = -np.cumsum([0, *(len(clip.time_ms) for clip in clips[:-1])]) % step
    picked = (
        replace(c, time_ms=c.time_ms[n::step], labels=c.labels[n::step]) for c, n in zip(clips, firsts, strict=True)
    )
    return [clip for clip in picked if len(clip.time_ms)]
