"""A lab's own study: where its recordings and ratings are, and the trials that they make."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError
from epic_kit.core.files import digest
from epic_kit.core.progress import log
from epic_kit.core.trials import Targets
from epic_kit.io.health import Health, listed, unit_faults
from epic_kit.io.inputs import Loaded, RecordedTrial, gaps_of
from epic_kit.io.options import TIME
from epic_kit.io.recording import Inputs, columns_in
from epic_kit.signals.extractor import Extractor
from epic_kit.study.definition import Definition, definition_of, in_keys, read_definition
from epic_kit.study.ids import in_order, order_of
from epic_kit.study.ratings import Showing, read_showings
from epic_kit.study.recordings import read_recordings
from epic_kit.study.sources import Source, frames_of, matches
from epic_kit.study.trials import WHOLE_SESSION, Findings, Piece, pieces_of, trials_of


@dataclass(frozen=True)
class StudyData:
    trials: list[RecordedTrial]  # in order of subject and stimulus, named as in "P01/film"
    sensors: tuple[str, ...]  # that any trial has; ready tracks are not among them
    extractors: tuple[Extractor, ...]  # that made its tracks beside the built-in ones: the ready tracks', then yours
    digests: dict[str, str]  # of the definition, and of each trial's recording and ratings, wherever they lie
    gaps: dict[str, dict[str, float]]  # by trial, each sensor's and ready track's share; 1 where it is missing
    folder: Path | None  # of the study file
    faults: list[str] = field(default_factory=list)  # `Study.load` gives none
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    """Recordings and ratings, from a study file (`Study.open`) or from data frames (`Study.from_frames`)."""

    definition: Definition
    path: Path | None = None
    frames: tuple[list[Source], list[Source]] | None = field(default=None, repr=False)  # recordings and ratings

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Check a study file. Its recordings and ratings are read by `load`."""
        return cls(read_definition(Path(path)), Path(path).absolute())

    @classmethod
    def from_frames(cls, recordings: Any, ratings: Any, targets: Mapping[str, Sequence[float]], **keys: Any) -> Self:
        """A study in memory. `keys` are those of a study file, such as `time_unit="s"`.

        `recordings` and `ratings` are each one long data frame with the columns subject and stimulus, or a mapping to
        data frames or paths from a subject or from a pair of a subject and a stimulus.
        """
        definition = definition_of({"targets": targets, **keys}, "Study.from_frames", on_disk=False)
        return cls(definition, None, frames_of(recordings, ratings, definition))

    @property
    def targets(self) -> Targets:
        return Targets(dict(self.definition.targets))

    @property
    def name(self) -> str:
        return str(self.path or "the study")

    def load(
        self, inputs: Inputs = "tracks", channels: Sequence[str] = (), extractors: Sequence[Extractor] = ()
    ) -> StudyData:
        """Read the trials through the cache. `channels` are the sensors to use; empty means all that are there."""
        data = self.read(inputs, channels, extractors)
        if faults := data.faults:
            lister = f"`epic check --data {self.path}`" if self.path else "epic_kit.survey(study)"
            more = f"\nThat is the first of {len(faults)} faults; {lister} lists them all."
            raise EpicError(faults[0] + (more if len(faults) > 1 else ""))
        for warning in data.warnings:
            log.warning("%s", warning)
        Health.of(data.gaps).log()
        return data

    def read(
        self, inputs: Inputs = "tracks", channels: Sequence[str] = (), extractors: Sequence[Extractor] = ()
    ) -> StudyData:
        """`load`, but with the trials that can be read and the faults of the rest."""
        from epic_kit.signals.tracks import extractors_for, ready_track, track_names

        definition, findings = self.definition, Findings()
        extractors_for((), extractors)  # refuses what is no extractor
        ready = [ready_track(name) for name in definition.ready_tracks if name not in (e.name for e in extractors)]
        extractors = (*ready, *extractors)
        needed = list(dict.fromkeys(name for extractor in extractors for name in extractor.sensors))
        options = replace(definition.options(channels, [name for name in needed if name not in SENSORS]), alone=False)
        showings, recordings = self._listed(findings.faults)
        loaded = read_recordings(recordings, inputs, options, extractors, findings.faults)

        present = {name for _, recording in loaded for name in recording.about.sensors}
        asked = [*(options.channels or dict(options.sensors).keys() - {TIME}), *needed] if loaded else []
        findings.faults += [f"{self.name}: no recording has {name}." for name in sorted(set(asked) - present)]
        ready_alone = channels and not options.channels
        sensors = tuple(name for name in SENSORS if name in present and not ready_alone)
        columns = [*sensors, *(name for name in needed if name not in SENSORS)]
        names = track_names(columns, extractors) if inputs == "tracks" else tuple(columns)
        trials = self._trials(
            [(source, replace(each, inputs=each.inputs.with_columns(names))) for source, each in loaded],
            showings,
            findings,
        )
        findings.faults += unit_faults(
            (("the study", trial.about) for trial in trials),
            ((f"subject {trial.subject}", trial.about) for trial in trials),
            ((trial.about.source, trial.about) for trial in trials),
        )
        return StudyData(
            trials=trials,
            sensors=sensors,
            extractors=extractors,
            digests=self._digests(trials, showings),
            gaps={trial.name: _gaps(trial, columns, inputs) for trial in trials},
            folder=self.path.parent if self.path else None,
            faults=[in_keys(fault) for fault in dict.fromkeys(findings.faults)],
            warnings=[] if findings.faults else _warnings(findings),  # a broken file would look like a missing one
        )

    def sensors(self) -> tuple[str, ...]:
        """Those that any recording has, from the headers alone."""
        options = self.definition.options()
        found = {name for source in self._listed([])[1] for name in columns_in(source.content, options)}
        return tuple(name for name in SENSORS if name in found)

    def _listed(self, faults: list[str]) -> tuple[list[Showing], list[Source]]:
        """The ratings, and the recordings still unread."""
        definition, ratings = self.definition, self._sources("ratings", faults)
        showings = [showing for source in ratings for showing in read_showings(source, definition, faults)]
        subjects = {showing.subject for showing in showings} | set(definition.skip_subjects)
        recordings = self._sources("recordings", faults, subjects)
        if not set(definition.ratings) & set(definition.recordings) and not self.frames:
            tables = {source.name for source in ratings}  # which the recordings' pattern may fit as well
            recordings = [source for source in recordings if source.name not in tables]
        return showings, recordings

    def _sources(self, key: str, faults: list[str], subjects: Collection[str] = ()) -> list[Source]:
        """The recordings or the ratings, without those to skip."""
        if self.frames:
            found = self.frames[key == "ratings"]
        else:
            folder, patterns = self.path.parent if self.path else Path(), getattr(self.definition, key)
            fitting = [matches(folder, pattern, faults, subjects) for pattern in patterns]
            for pattern in (pattern for pattern, own in zip(patterns, fitting, strict=True) if not own):
                faults.append(f'{self.name}: nothing fits {key} = "{pattern}" in {folder}.')
            found = list({source.name: source for own in fitting for source in own}.values())
        return [source for source in found if not self.definition.skips(source.subject, source.stimulus)]

    def _trials(
        self, loaded: Sequence[tuple[Source, Loaded]], showings: Sequence[Showing], findings: Findings
    ) -> list[RecordedTrial]:
        definition = self.definition
        pieces: dict[str, list[Piece]] = defaultdict(list)
        for source, recording in loaded:
            own = pieces_of(recording, source.stimulus)
            pieces[source.subject or ""] += [piece for piece in own if not definition.skips(None, piece.stimulus)]
        rated: dict[str, list[Showing]] = defaultdict(list)
        for showing in showings:
            rated[showing.subject].append(showing)
        recorded_stimuli = {piece.stimulus for own in pieces.values() for piece in own if piece.stimulus}
        rated_stimuli = {showing.stimulus for showing in showings if showing.stimulus}
        if definition.stimulus_column and loaded and showings and not (recorded_stimuli or rated_stimuli):
            findings.faults.append(f"{self.name}: no file has the stimulus_column {definition.stimulus_column!r}.")
        findings.faults += _misspelt("subject", set(pieces), set(rated))
        findings.faults += _misspelt("stimulus", recorded_stimuli, rated_stimuli)
        trials = [
            trial
            for subject in in_order({*pieces, *rated})
            for trial in trials_of(subject, pieces[subject], rated[subject], definition, findings)
        ]
        if len(findings.astray) > max(len(pieces) / 2, 1):  # one device can stop early, but hardly most of them
            findings.faults.append(findings.astray[0])
        if not trials and not findings.faults:
            findings.faults.append(
                f"{self.name}: no trial has both a recording and ratings. Without ratings: "
                f"{listed(findings.unrated) or 'none'}. Without a recording: {listed(findings.unrecorded) or 'none'}."
            )
        return sorted(
            trials, key=lambda trial: (order_of(trial.subject), order_of(trial.stimulus), order_of(trial.name))
        )

    def _digests(self, trials: Sequence[RecordedTrial], showings: Sequence[Showing]) -> dict[str, str]:
        """They do not depend on the sensors read, although those may end a trial a moment sooner or later."""
        told = self.definition.model_dump_json(exclude={"recordings", "ratings"}, exclude_defaults=True)
        digests = {"the study's definition": digest(told.encode())}
        digests |= {f"the recording of {trial.name}": trial.about.digest for trial in trials}
        for showing in showings:
            name = f"the ratings of {showing.subject}/{showing.stimulus or WHOLE_SESSION}"
            parts = showing.time_ms, showing.labels, showing.span_ms
            content = b"".join(np.asarray(part, float).tobytes() for part in parts if part is not None)
            digests[name] = digest(digests.get(name, "").encode() + content)
        return digests


def study_file(data: Path | str) -> bool:
    """Whether `--data` names a study file rather than a folder."""
    return Path(data).is_file() or (Path(data).suffix.lower() == ".toml" and not Path(data).is_dir())


def _gaps(trial: RecordedTrial, columns: Sequence[str], inputs: Inputs) -> dict[str, float]:
    missing = {name: 1.0 for name in columns if name in SENSORS or name in trial.inputs.names}
    return missing | gaps_of(trial.inputs, trial.about.sensors, inputs)


def _misspelt(kind: str, recorded: set[str], rated: set[str]) -> list[str]:
    """Ids are text, so one that lost its zeros in a spreadsheet would otherwise pass for a missing trial."""
    loosely = {order_of(name.casefold())[0]: name for name in in_order(rated - recorded)}
    return [
        f"The {kind} {name!r} of the recordings is {loosely[key]!r} in the ratings. Ids are text: write them alike."
        for name in in_order(recorded)
        if (key := order_of(name.casefold())[0]) in loosely
    ]


def _warnings(findings: Findings) -> list[str]:
    told = {
        "Left out for want of a recording: {}.": findings.unrecorded,
        "Left out for want of ratings: {}.": findings.unrated,
        "Ratings beyond their recording are left out of {}.": findings.overhanging,
        "A stimulus that was shown again is a trial of its own: {}.": findings.repeated,
        "The ratings pause for long within {}. If the stimulus was shown again, give that another id.": findings.paused,
    }
    return [text.format(listed(names)) for text, names in told.items() if names]
