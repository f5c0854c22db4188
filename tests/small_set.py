"""Fixtures that the tests of reading and of the competition share."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    """Scenario 1 and two folds of scenario 4: three subjects, two sensors at 20 Hz, the same recordings in each."""
    for fold in ("scenario_1", "scenario_4/fold_0", "scenario_4/fold_1"):
        for split, subject in (("train", 2), ("train", 10), ("test", 7)):
            rng = np.random.default_rng(subject)
            time = np.arange(401) * 50
            sensors = {"gsr": 10 + rng.normal(0, 0.05, 401).cumsum(), "skt": 30 + rng.normal(0, 0.01, 401).cumsum()}
            labels = pd.DataFrame({"time": time, "valence": 2 + time / 10_000, "arousal": subject / 2})
            if split == "test":
                labels = labels[100:301].assign(valence=np.nan, arousal=np.nan)
            for kind, frame in (("physiology", pd.DataFrame({"time": time} | sensors)), ("annotations", labels)):
                (folder := tmp_path / "data" / fold / split / kind).mkdir(parents=True, exist_ok=True)
                frame.to_csv(folder / f"sub_{subject}_vid_3.csv", index=False, float_format="%.3f")
    return tmp_path / "data"
