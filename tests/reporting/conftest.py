import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epic_kit
from epic_kit.cli import app

SMALL = {"model": "ridge", "members": 2, "examples": 128}
SUBJECTS, FILMS = ["=1+1", "<b>P2", "$x_3$", "P4", "P5", "P6"], ["calm", "tense", "grim"]


@pytest.fixture(scope="session")
def command():
    """Run `epic` in this process, and return what it prints."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="session")
def lab_frames():
    """Recordings by subject and film, and one rating for each. Skin conductance follows stress; P6 has none."""
    rng, time_s = np.random.default_rng(0), np.arange(160) / 4
    recordings, rows = {}, []
    for subject in SUBJECTS:
        for film, level in zip(FILMS, (20, 50, 80), strict=True):
            stress = level + rng.uniform(-15, 15)
            gsr = 2 + stress / 20 + rng.normal(0, 0.004, len(time_s)).cumsum()
            frame = pd.DataFrame({"time": time_s, "gsr": gsr, "skt": 31 + rng.normal(0, 0.004, len(time_s)).cumsum()})
            recordings[subject, film] = frame.drop(columns="gsr") if subject == "P6" else frame
            rows.append((subject, film, stress, rng.uniform(-1, 1)))
    return recordings, pd.DataFrame(rows, columns=["subject", "stimulus", "stress", "liking"])


@pytest.fixture(scope="session")
def lab_study(lab_frames):
    return epic_kit.Study.from_frames(*lab_frames, {"stress": (0, 100), "liking": (-1, 1)}, time_unit="s")


@pytest.fixture(scope="session")
def lab_sweep(lab_study, tmp_path_factory):
    """With both sensors, without gsr and without skt. Do not write to them."""
    folder = tmp_path_factory.mktemp("lab")
    return epic_kit.sweep(lab_study, folder, without_each_channel=True, folds=2, settings=SMALL)


@pytest.fixture(scope="session")
def pair(simulated, tmp_path_factory):
    """Two runs of scenario 4: `a` on all sensors, and `b` on gsr with a third member. Do not write to them."""
    folder = tmp_path_factory.mktemp("pair")
    return [
        epic_kit.train(simulated / "data", folder / name, scenario=4, settings=SMALL | own).run_dir
        for name, own in (("a", {}), ("b", {"channels": "gsr", "members": 3}))
    ]
