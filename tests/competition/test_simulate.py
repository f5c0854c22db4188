from dataclasses import replace

import numpy as np
import pytest

from epic_kit.competition import simulate as simulation
from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
from epic_kit.competition.simulate import simulate
from epic_kit.competition.submission.references import read_labels
from epic_kit.core.constants import SENSORS
from epic_kit.core.errors import EpicError

IDS = ("subject", "stimulus")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, epic):
    out = tmp_path_factory.mktemp("tiny")
    assert "simulated" in epic("simulate", out).stdout
    return out, load_folds(find_folds(out), "tracks")


@pytest.fixture
def one_subject(monkeypatch):
    monkeypatch.setitem(simulation.SIZES, "tiny", replace(simulation.SIZES["tiny"], subjects=1, rate_hz=20))


def test_the_four_designs(tiny):
    out, folds = tiny
    assert sorted(path.name for path in out.iterdir()) == ["data", "labels"]
    assert [fold.id.scenario for fold in folds] == [1] + [2] * 5 + [3] * 4 + [4] * 2
    assert set(read_labels(out)) == {(fold.id, trial.name) for fold in folds for trial in fold.test}
    for fold in folds:
        subjects, videos = ({getattr(t, id) for t in fold.test} - {getattr(t, id) for t in fold.train} for id in IDS)
        assert (len(subjects), len(videos)) == {1: (0, 0), 2: (1, 0), 3: (0, 2), 4: (0, 4)}[fold.id.scenario]
        assert fold.sensors == SENSORS
        assert all(len(trial.time_ms) == 601 and trial.about.steps == 5001 for trial in fold.test)
        assert min(trial.time_ms[-1] for trial in fold.train) >= 80_000
    with pytest.raises(EpicError, match="a template, not labels"):
        read_labels(out / "data")


@pytest.mark.parametrize(
    ("track", "dimension", "sign"),
    [("heart_rate_bpm", 1, 1), ("gsr_rise_us_per_s", 1, 1), ("emg_zygo_envelope", 0, 1), ("emg_coru_envelope", 0, -1)],
)
def test_labels_depend_on_the_signals(tiny, track, dimension, sign):
    trials = tiny[1][0].train
    means = np.array([(np.nanmean(t.inputs[track]), t.labels[:, dimension].mean()) for t in trials]).reshape(5, 8, 2)
    assert np.mean([sign * np.corrcoef(subject.T)[0, 1] for subject in means]) > 0.5


def test_the_seed_decides_the_files(tmp_path, one_subject):
    def files(name, seed):
        simulate(out := tmp_path / name, seed=seed)
        return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.csv")}

    assert files("a", 1) == files("b", 1) != files("c", 2)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "labels").mkdir()
    with pytest.raises(EpicError, match="already exists"):
        simulate(tmp_path)
    assert not (tmp_path / "data").exists()


def test_an_interrupted_simulation_leaves_nothing(tmp_path, one_subject, monkeypatch):
    write = simulation._Study.write

    def interrupted(study, subject, video):
        if video == 5:
            raise KeyboardInterrupt
        write(study, subject, video)

    monkeypatch.setattr(simulation._Study, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
