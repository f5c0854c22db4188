"""A run stored in each format, on simulated data, still gives what it gave. Never make those folders anew."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import epic_kit

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format_{number}" for number in (1, 2))


@pytest.mark.parametrize(
    ("stored", "row", "rmse"),
    [(FORMAT_1, [25000.0, 5.8296, 4.0741], 1.17486), (FORMAT_2, [25000.0, 5.6788, 3.7319], 1.14846)],
)
def test_it_submits_and_reports(stored, row, rmse, tmp_path):
    with zipfile.ZipFile(epic_kit.submit(stored, tmp_path).path) as archive:
        first = pd.read_csv(archive.open(min(name for name in archive.namelist() if name.endswith(".csv"))))
    assert first.iloc[300].tolist() == pytest.approx(row, abs=1e-4)
    assert epic_kit.report(tmp_path / "report.html", stored).score.rmse == pytest.approx(rmse, abs=1e-4)


def test_an_unfinished_one_of_format_1_cannot_go_on_but_gives_its_finished_folds(simulated, tmp_path, caplog):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    shutil.copytree(run / "scenario_4/fold_0", run / "scenario_4/fold_1", ignore=shutil.ignore_patterns("outcome*"))
    with pytest.raises(epic_kit.EpicError, match="Its finished folds stay usable"):
        epic_kit.train(simulated / "data", run, scenario=4)
    assert epic_kit.submit(run, tmp_path).folds == ["scenario_4/fold_0"]
    assert "has not finished scenario_4/fold_1" in caplog.text


@pytest.mark.parametrize(
    ("stored", "expected"), [(FORMAT_1, [5.0, 4.73213, 5.0, 4.24461]), (FORMAT_2, [5.04497, 5.0556, 4.99018, 5.07986])]
)
def test_its_members_predict(stored, expected, tmp_path):
    time = np.arange(0, 60_000, 50)
    pd.DataFrame({"time": time, "gsr": 10 + np.sin((time / 12_000) ** 2)}).to_csv(path := tmp_path / "a.csv")
    ratings = epic_kit.predict(path, stored, device="cpu").frames[path].loc[[0, 1000], ["valence", "arousal"]]
    assert ratings.to_numpy().ravel() == pytest.approx(expected, abs=1e-4)
