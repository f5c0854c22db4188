"""`survey`: the summary and the faults of either kind of data."""

from pathlib import Path

from epic_kit.competition import survey as benchmark
from epic_kit.core.errors import EpicError
from epic_kit.study.study import Study, study_file
from epic_kit.study.survey import StudySurvey, survey_study


def survey(
    data: Study | Path | str, scenario: int | None = None, fold: int | None = None
) -> benchmark.Survey | StudySurvey:
    """Read every file as training would, and collect the faults instead of stopping at the first."""
    if not isinstance(data, Study) and not study_file(data):
        return benchmark.survey(data, scenario, fold)
    if scenario is not None or fold is not None:
        raise EpicError("A study is checked as a whole: leave out --scenario and --fold.")
    return survey_study(data)
