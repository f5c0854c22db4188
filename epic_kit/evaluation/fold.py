"""From a fold's trained members to its outcome."""

from collections.abc import Sequence

import numpy as np

from epic_kit.core.clips import Clip, by_video
from epic_kit.core.constants import NEUTRAL
from epic_kit.core.series import interpolate
from epic_kit.evaluation.outcome import Outcome
from epic_kit.evaluation.plan import Plan
from epic_kit.evaluation.run import Run
from epic_kit.models.blend import fit_weights
from epic_kit.models.cohort import pooled_during, reliability
from epic_kit.models.evidence import Evidence
from epic_kit.models.inference import infer
from epic_kit.models.transformer.backend import Backend


def conclude(run: Run, backend: Backend, plan: Plan) -> Outcome:
    """Predict each member's validation files and the test files, and fit the blend on the former."""
    stride_s = run.settings.stride_s
    test = [clip.every(stride_s) for clip in plan.test]
    held_clips = [[clip.every(stride_s) for clip in member.split.held] for member in plan.members]
    outputs = infer(run, backend, plan.id, [test + clips for clips in held_clips])
    rows = sum(len(clip.time_ms) for clip in test)
    held = [
        gather(plan, member.split.known, clips, own[None, rows:])
        for member, clips, own in zip(plan.members, held_clips, outputs, strict=True)
    ]

    def weights(without: int | None = None) -> dict[str, np.ndarray]:
        members = [member for member in plan.members if member.index != without]
        units = sum(member.units for member in members)
        return fit_weights([held[member.index] for member in members], units, plan.scenario, run.settings)

    return Outcome(
        test=gather(plan, plan.train, test, np.stack([own[:rows] for own in outputs])),
        weights=weights(),
        templates={clip.name: clip.time_ms for clip in plan.test},
        held=held,
        held_weights=[weights(without=member.index) for member in plan.members],
    )


def gather(plan: Plan, known: Sequence[Clip], clips: Sequence[Clip], outputs: np.ndarray) -> Evidence:
    """The evidence on `clips`, given the members' `outputs` [members, rows, outputs]. It never sees their labels."""
    wanted = [clip.unlabelled() for clip in clips]
    lengths = [len(clip.time_ms) for clip in clips]
    levels = plan.scenario.anchor(known, wanted) if plan.settings.anchor else np.full((len(clips), 2), NEUTRAL)
    anchor = cohort = np.repeat(levels, lengths, axis=0)
    residual, shared = outputs[..., -2:], np.zeros_like(anchor)
    starts = np.cumsum([0, *lengths[:-1]])
    if plan.settings.uses_cohort:
        cohorts = by_video(wanted)
        trust = np.repeat([reliability(len(cohorts[clip.video]), plan.validated_viewers) for clip in wanted], lengths)
        cohort = anchor + trust[:, None] * (np.concatenate(plan.scenario.cohort(known, wanted)) - anchor)
        own = dict(zip(wanted, np.split(residual.mean(0), starts[1:]), strict=True))
        means = pooled_during(wanted, lambda clip, time_ms: interpolate(own[clip], clip.time_ms, time_ms))
        shared = trust[:, None] * np.concatenate(means)
    return Evidence(
        names=np.array([clip.name for clip in clips]),
        starts=starts,
        time_ms=np.concatenate([clip.time_ms for clip in clips]),
        labels=np.concatenate([clip.labels for clip in clips]),
        anchor=anchor,
        cohort=cohort,
        residual=residual,
        shared=shared,
        direct=outputs[..., :2],
    )
