"""A run stored in format 1, on simulated data, still gives what it gave. Never make that folder anew."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import epic_kit

STORED = Path(__file__).parent / "format_1"


def test_it_submits_and_reports(tmp_path):
    with zipfile.ZipFile(epic_kit.submit(STORED, tmp_path).path) as archive:
        first = pd.read_csv(archive.open(min(name for name in archive.namelist() if name.endswith(".csv"))))
    assert first.iloc[300].tolist() == pytest.approx([25000.0, 5.8296, 4.0741], abs=1e-4)
    assert epic_kit.report(tmp_path / "report.html", STORED).score.rmse == pytest.approx(1.17486, abs=1e-4)


def test_an_unfinished_one_cannot_go_on_but_gives_its_finished_folds(simulated, tmp_path, caplog):
    run = shutil.copytree(STORED, tmp_path / "run")
    shutil.copytree(run / "scenario_4/fold_0", run / "scenario_4/fold_1", ignore=shutil.ignore_patterns("outcome*"))
    with pytest.raises(epic_kit.EpicError, match="Its finished folds stay usable"):
        epic_kit.train(simulated / "data", run, scenario=4)
    assert epic_kit.submit(run, tmp_path).folds == ["scenario_4/fold_0"]
    assert "has not finished scenario_4/fold_1" in caplog.text


def test_its_members_predict(tmp_path):
    time = np.arange(0, 60_000, 50)
    pd.DataFrame({"time": time, "gsr": 10 + np.sin((time / 12_000) ** 2)}).to_csv(path := tmp_path / "a.csv")
    ratings = epic_kit.predict(path, STORED, device="cpu").frames[path].loc[[0, 1000], ["valence", "arousal"]]
    assert ratings.to_numpy().ravel() == pytest.approx([5.0, 4.73213, 5.0, 4.24461], abs=1e-4)
