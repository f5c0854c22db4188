"""Whether the organisers' scorer would take a submission, and score what its author meant."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epic_kit.competition.submission.archive import Key, name_faults
from epic_kit.competition.submission.contents import read_contents
from epic_kit.competition.submission.references import read_templates


@dataclass(frozen=True)
class Check:
    files: int  # the templates that it was held against
    scenarios: tuple[int, ...]
    faults: list[str]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return not self.faults


def check(submission: Path | str, data: Path | str, scenario: int | None = None, fold: int | None = None) -> Check:
    """Find every fault of a zip or folder against the templates in `data`, or those of one scenario or fold."""
    submission = Path(submission)
    found = check_contents(submission, read_templates(data, scenario, fold), scenario, fold)
    named = [] if submission.is_dir() else name_faults(submission.name)
    return Check(found.files, found.scenarios, named + found.faults, found.warnings)


def check_contents(
    submission: Path, templates: Mapping[Key, np.ndarray], scenario: int | None = None, fold: int | None = None
) -> Check:
    """Check all but the name against `templates`, a mapping to times. Other scenarios and folds may be there."""
    contents = read_contents(submission, templates, lambda fold_id: not fold_id.is_among(scenario, fold))
    warnings = []
    if contents.not_plain:
        warnings.append(
            f"The organisers' scorer may not read {len(contents.not_plain)} of the files, first "
            f"{contents.not_plain[0]}. It expects commas, decimal points and the header time,valence,arousal."
        )
    if contents.hidden:
        warnings.append(f"The organisers' scorer may refuse hidden CSV files such as {contents.hidden[0]}.")
    scenarios = tuple(sorted({fold_id.scenario for fold_id, _ in templates}))
    return Check(len(templates), scenarios, contents.irregular + contents.unusable + contents.off_scale, warnings)
