import zipfile

import numpy as np
import pandas as pd
import pytest

from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.archive import template_path


class Contest:
    """Labels in memory and on disk, in folds of unequal size, and zips of predictions for them."""

    def __init__(self, root):
        rng = np.random.default_rng(0)
        self.root, self.folder = root, root / "labels"
        self.labels = {
            (fold_id, f"sub_{subject}_vid_{video}"): (10_000 + 50.0 * np.arange(8), rng.uniform(2, 8, (8, 2)).round(3))
            for fold_id, subjects in ((FoldId(1), range(7)), (FoldId(2, 0), range(2)), (FoldId(2, 1), range(2, 7)))
            for subject in subjects
            for video in (0, 4)
        }
        for name, text in self.files(self.labels).items():
            (path := self.folder / name.removeprefix("results/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def shifted(self, shift):
        return {key: (time_ms, values + shift(*key)) for key, (time_ms, values) in self.labels.items()}

    def files(self, predictions, **style):
        return {
            template_path(*key): pd.DataFrame({"time": time, "valence": values[:, 0], "arousal": values[:, 1]}).to_csv(
                **{"index": False, "lineterminator": "\n"} | style
            )
            for key, (time, values) in predictions.items()
        }

    def zip(self, files, name="EPiC23_team_Attempt_1.zip", method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(self.root / name, "w", method) as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        return self.root / name


@pytest.fixture
def contest(tmp_path):
    return Contest(tmp_path)
