"""Checks of a data set as a whole: its gaps, its units, and test recordings that lie in the training set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log
from epic_kit.core.trials import Trial
from epic_kit.io.inputs import About, RecordedTrial
from epic_kit.io.leaks import copies
from epic_kit.signals.units import require_one_unit

DEAD = 0.95  # a sensor with this share of gaps tells nothing
NAMED = 5  # recordings, in one warning


@dataclass(frozen=True)
class Health:
    gaps: dict[str, float]  # each sensor's share, averaged over the recordings
    warnings: list[str]  # that name dead sensors and recordings
    faults: list[str]  # if nothing at all can be used. Training goes on even so, since the baselines need no sensor.

    @classmethod
    def of(cls, recordings: Mapping[str, Mapping[str, float]]) -> "Health":
        """From each recording's name and its sensors' shares of gaps."""
        shares: dict[str, dict[str, float]] = defaultdict(dict)
        for name, of_recording in recordings.items():
            for sensor, share in of_recording.items():
                shares[sensor][name] = share
        gaps = {sensor: sum(own.values()) / len(own) for sensor, own in shares.items()}
        dead = [name for name, own in recordings.items() if own and min(own.values()) >= DEAD]
        if dead and len(dead) == len(recordings):
            cause = f"{', '.join(gaps)}: empty, stuck or only noise in every recording"
            return cls(gaps, [], [f"Every sensor is dead ({cause}), so nothing can be learned from physiology."])
        warnings = [f"Every sensor is dead (empty, stuck or only noise) in {listed(dead)}."] if dead else []
        wholly = set(dead)
        for sensor, own in shares.items():
            if min(own.values()) >= DEAD:
                warnings.append(f"{sensor} is dead (empty, stuck or only noise) in every recording.")
            elif names := [name for name, share in own.items() if share >= DEAD and name not in wholly]:
                warnings.append(f"{sensor} is dead or missing in {listed(names)}.")
        return cls(gaps, warnings, [])

    @property
    def summary(self) -> str:
        return f"Gaps: {', '.join(f'{sensor} {share:.1%}' for sensor, share in self.gaps.items())}."

    def log(self) -> None:
        if self.gaps:
            log.info("%s", self.summary)
        for message in self.faults + self.warnings:
            log.warning("%s", message)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")


def unit_faults(*groupings: Iterable[tuple[str, About]]) -> list[str]:
    """The first group whose data is in another unit than the rest. A grouping gives each recording a group's name."""
    try:
        for grouping in groupings:
            require_one_unit((group, about.levels) for group, about in grouping)
    except EpicError as error:
        return [str(error)]
    return []


def leaks(train: Sequence[Trial], test: Sequence[Trial]) -> list[tuple[RecordedTrial, RecordedTrial]]:
    """Each test trial whose rated part also lies in a training trial, with that trial."""
    known = [trial for trial in train if isinstance(trial, RecordedTrial)]
    wanted = [trial for trial in test if isinstance(trial, RecordedTrial)]
    found = copies(
        [trial.about.marks.between(trial.inputs.start_ms, trial.inputs.end_ms) for trial in known],
        [trial.about.marks.between(trial.time_ms[0], trial.time_ms[-1]) for trial in wanted],
    )
    return [(wanted[tested], known[trained]) for tested, trained in dict(found).items()]


def twins(trials: Sequence[Trial]) -> list[tuple[RecordedTrial, RecordedTrial]]:
    """The pairs of trials that hold the same samples."""
    known = [trial for trial in trials if isinstance(trial, RecordedTrial)]
    marks = [trial.about.marks.between(trial.time_ms[0], trial.time_ms[-1]) for trial in known]
    return [(known[first], known[second]) for first, second in copies(marks, marks) if first < second]
