"""A finished run's members, asked about new trials from physiology alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from epic_kit.core import metrics
from epic_kit.core.clips import Clip, grouped
from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log, progress
from epic_kit.core.trials import Trial
from epic_kit.evaluation import sample
from epic_kit.evaluation.evaluate import ensemble_outputs
from epic_kit.evaluation.results import on_validation
from epic_kit.evaluation.run import Run
from epic_kit.io.recording import Inputs
from epic_kit.models.compute import choose_compute, threads_for
from epic_kit.models.learners import Compute, Learner, Model, choose_learners
from epic_kit.models.predictions import DIRECT, MEAN
from epic_kit.models.windows import presence
from epic_kit.signals.extractor import Extractor
from epic_kit.signals.scaling import as_clips
from epic_kit.signals.tracks import ready_track, track_names


@dataclass(frozen=True)
class Reading:
    """What a learner reads of a recording. Only the learners of a blend can differ in it."""

    inputs: Inputs
    channels: tuple[str, ...]
    extractors: tuple[Extractor, ...]

    @property
    def others(self) -> list[str]:
        """The columns that it needs beside the sensors."""
        return list(dict.fromkeys(name for each in self.extractors for name in each.sensors if name not in SENSORS))

    @property
    def names(self) -> tuple[str, ...]:
        """Its tracks, or its raw columns."""
        columns = (*self.channels, *self.others)
        return tuple(track_names(columns, self.extractors)) if self.inputs == "tracks" else columns


class Ensemble:
    def __init__(self, run: Run, own_model: Any, own_extractors: Sequence[Extractor], compute: Compute) -> None:
        """`own_model` and `own_extractors` are the user's own, given again."""
        self.run, self.outcomes = run, run.outcomes()
        learners, extractors = _with_own(run, own_model), _run_extractors(run, own_extractors)
        self.readings = {
            x: Reading(x.settings.inputs, x.settings.channels, tuple(extractors[n] for n in run.extractors_of(x)))
            for x in learners
        }
        self._asked = compute
        self._sampled = [task for task in self.outcomes if (run.folder / task / sample.FILE).exists()]

    @cached_property
    def compute(self) -> Compute:
        """Choosing imports PyTorch, so it waits until the samples of a long recording have left the memory."""
        compute = self._asked
        networks = [learner for learner in self.readings if learner.kind != "regressor"]
        for reading, own in grouped(networks or self.readings, self.readings.__getitem__).items():
            compute, reason, stepped_down = choose_compute(own, compute, reading.names)
            if stepped_down:
                log.warning("Back end: %s", reason)
        return compute

    @cached_property
    def models(self) -> dict[Learner, Model]:
        return {learner: learner.model(len(self.run.targets), self.compute) for learner in self.readings}

    @property
    def members(self) -> int:
        return sum(outcome.test.members for outcome in self.outcomes.values())

    @property
    def can_do_without(self) -> bool:
        """Whether the run can tell what a prediction without some of its sensors is worth."""
        return bool(self._sampled)

    def predict(
        self, trials: Mapping[Reading, Sequence[Trial]]
    ) -> tuple[list[Clip], list[np.ndarray], list[np.ndarray]]:
        """The trials at the predicted times, and for each the members' mean rating and standard deviation."""
        stride_s = min(learner.settings.stride_s for learner in self.models)
        clips: dict[Learner, list[Clip]] = {}
        for (reading, settings), own in grouped(self.models, lambda x: (self.readings[x], x.settings)).items():
            scaled = [clip.every(stride_s) for clip in as_clips(trials[reading], self.run.targets, settings)]
            clips |= dict.fromkeys(own, scaled)
        ratings = []
        with threads_for(self.models), progress("Predicting", len(self.outcomes)) as advance:
            for task, outcome in self.outcomes.items():
                ratings += list(self._ratings(task, range(outcome.test.members), clips, outcome.weights["physiology"]))
                advance(1)
        first = next(iter(clips.values()))
        ends = np.cumsum([len(clip.time_ms) for clip in first[:-1]], dtype=int)
        return first, np.split(np.mean(ratings, 0), ends), np.split(np.std(ratings, 0), ends)

    def worth(self, missing: Collection[tuple[str, ...]]) -> tuple[float, float, list[str]]:
        """From validation: the RMSE without the worst of these sets of tracks, the constant's, and both in words."""
        results = on_validation(self.run, self.outcomes)
        whole, constant = (results.mean(results.rmse(stage)) for stage in ("physiology", "constant"))
        neutral = ", ".join(dict.fromkeys(f"{value:g}" for value in self.run.targets.neutral))
        notes = [
            f"These predictions have no anchor and no cohort. On the run's validation trials such predictions have an "
            f"RMSE of {whole:.3f}; always answering {neutral} has {constant:.3f}. The spread is the members' "
            "disagreement, not the error."
        ]
        if not (missing and self._sampled):
            return whole, constant, notes
        with threads_for(self.models):
            with_all = self._sampled_rmse(())
            without = {tracks: whole + self._sampled_rmse(tracks) - with_all for tracks in sorted(missing)}
        notes += [
            f"Some recordings have no {', '.join(tracks)}. Without those, the RMSE in validation is {rmse:.3f}."
            for tracks, rmse in without.items()
        ]
        return max(without.values()), constant, notes

    def _sampled_rmse(self, hidden: Sequence[str]) -> float:
        by_task = []
        for task in self._sampled:
            errors = []
            for split, stored in sample.load(self.run.folder / task).items():
                clips = [sample.without(clip, hidden) for clip in stored]
                weights = self.outcomes[task].held_weights[split]["physiology"]
                (rows,) = self._ratings(task, [split], dict.fromkeys(self.models, clips), weights)
                parts = np.split(rows, np.cumsum([len(clip.time_ms) for clip in clips[:-1]], dtype=int))
                errors += [
                    metrics.rmse(own.mean(0) if clip.rated_once else own, self.run.targets.rated(clip.labels))
                    for clip, own in zip(clips, parts, strict=True)
                ]
            by_task.append(np.mean(errors))
        return float(np.mean(by_task))

    def _ratings(
        self, task: str, members: Sequence[int], clips: dict[Learner, list[Clip]], weights: dict[str, np.ndarray]
    ) -> np.ndarray:
        """[members, rows, targets] in the targets' own units."""
        outcome, targets = self.outcomes[task], len(self.run.targets)
        present = np.concatenate([presence(clip, self.run.settings) for clip in next(iter(clips.values()))])
        total = np.zeros((len(members), len(present), targets)) + weights.get(MEAN, 0) * outcome.mean_rating
        for learner, model in self.models.items():
            if np.any(weight := weights[learner.name + DIRECT]):
                own, places = np.unique(np.mod(members, outcome.members_of(learner.name)), return_inverse=True)
                paths = [learner.path(self.run.folder / task, member) for member in own]
                usual = outcome.usual[learner.name][own] if learner.name in outcome.usual else None
                total += weight * ensemble_outputs(model, paths, clips[learner], usual)[places, :, :targets]
        return self.run.targets.rated(present[:, None] * total)


def _with_own(run: Run, own_model: Any) -> list[Learner]:
    """The run's learners, with the user's own objects put back: by what they are, by their names, or else in order."""
    named = [] if own_model is None else choose_learners(own_model, run.settings)
    given = [learner for learner in named if not learner.built_in]
    built_in = {learner.built_in for learner in named} - {""}
    if built_in and built_in != {learner.built_in for learner in run.learners} - {""}:
        raise EpicError(
            f"A run predicts with all its models, here {', '.join(run.settings.model)}, and --model only gives your "
            "own code again. To use one model alone, train it into a --run-dir of its own."
        )
    wanted = [learner for learner in run.learners if not learner.built_in]
    found = {x.name: each for each in given for x in wanted if x.recipe == each.recipe}
    for by_name in (True, False):
        for each in (each for each in given if each not in found.values()):
            free = [x.name for x in wanted if x.kind == each.kind and x.name not in found]
            if free and (each.name in free or not by_name):
                found[each.name if by_name else free[0]] = each
            elif not by_name:
                raise EpicError(f"The run has no model like {each.name}. It has {', '.join(run.settings.model)}.")
    for learner in wanted:
        if learner.name in found and found[learner.name].recipe != learner.recipe:
            log.warning(
                "The model %s is not quite the one that was trained, which was %s.", learner.name, learner.recipe
            )
    return [replace(x, own=found[x.name].own) if x.name in found else x for x in run.learners]


def _run_extractors(run: Run, given: Sequence[Extractor]) -> dict[str, Extractor]:
    """The extractors that made the run's tracks: a study's ready tracks, and those that the user gives again."""
    own = {getattr(each, "name", None): each for each in ([given] if isinstance(given, Extractor) else given or ())}
    extractors = {}
    for stored in run.extractors:
        extractor = ready_track(stored["name"]) if stored["ready"] else own.get(stored["name"])
        if extractor is None or list(extractor.tracks) != list(stored["tracks"]):
            raise EpicError(
                f"The run reads the tracks {', '.join(stored['tracks'])} of your extractor {stored['name']!r}, and a "
                "run never runs code that it names. Give it again, from Python, with extractors=[...]."
            )
        if not stored["ready"] and extractor.fingerprint != stored["fingerprint"]:
            log.warning("The extractor %r is not quite the one that the run was trained with.", stored["name"])
        extractors[stored["name"]] = extractor
    return extractors
