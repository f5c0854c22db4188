"""`open_run`: a finished run, from Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from epic_kit.core.constants import DEFAULT_RUN
from epic_kit.core.errors import EpicError
from epic_kit.core.progress import log
from epic_kit.evaluation.results import final_traces, on_test, on_validation
from epic_kit.evaluation.run import Run
from epic_kit.evaluation.summary import Summary, summarise
from epic_kit.models.predictions import Stage

if TYPE_CHECKING:
    import pandas as pd


class FinishedRun(Run):
    def predict(self, recording: Any, **options: Any) -> "pd.DataFrame":
        """`time` in ms and the targets for one recording, a data frame or a path, from physiology alone.

        A target is NaN where there is no signal at all. `options` are those of `epic_kit.predict`.
        """
        from epic_kit.jobs.predict import predict

        result = predict([recording], self.folder, **options)
        for note in result.notes:
            log.info("%s", note)
        (frame,) = result.frames.values()
        ratings = frame.iloc[:, : 1 + len(self.targets)].copy()
        ratings.iloc[np.flatnonzero(frame.iloc[:, -1] == 1), 1:] = np.nan
        return ratings

    def predictions(self, stage: Stage | None = None) -> "pd.DataFrame":
        """The test trials' task, subject, stimulus, time in ms and targets; by default from the final stage."""
        import pandas as pd

        if stage not in (None, *self.stages):
            raise EpicError(f"The run has no stage {stage!r}; choose from {', '.join(self.stages)}.")
        ids: list[tuple[str, ...]] = []
        traces: list[tuple[np.ndarray, np.ndarray]] = []
        for task, outcome in self.outcomes().items():
            ids += [(task, *pair) for pair in zip(outcome.test.subjects, outcome.test.stimuli, strict=True)]
            traces += final_traces(self, outcome, stage).values()
        rows = np.repeat(np.arange(len(ids)), [len(time_ms) for time_ms, _ in traces])
        trials = pd.DataFrame(np.array(ids), columns=["task", "subject", "stimulus"]).take(rows).reset_index(drop=True)
        values = np.column_stack([np.concatenate(part) for part in zip(*traces, strict=True)])
        return pd.concat([trials, pd.DataFrame(values, columns=["time", *self.targets.names])], axis=1)

    def summary(self) -> Summary:
        """The table that training ended with: on a study's outer folds, and otherwise in validation."""
        outcomes = self.outcomes()
        return summarise(self, outcomes, on_test(self, outcomes) if self.is_study else on_validation(self, outcomes))


def open_run(run_dir: Path | str = DEFAULT_RUN) -> FinishedRun:
    """Open a run of this or any earlier version. No code that it names is imported or run."""
    return FinishedRun.open(run_dir)
