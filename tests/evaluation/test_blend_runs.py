"""`blend` gives a run like any other, and a user's extractor is a part of its run."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import epic_kit
from epic_kit import EpicError, Extractor
from epic_kit.core.series import interpolate

TASK = "scenario_4/fold_0"


def smile(signals, time_ms):
    power = pd.Series(signals["emg_zygo"].values).rolling(200, center=True, min_periods=2).std()
    steps = (time_ms - signals["emg_zygo"].start_ms) * signals["emg_zygo"].rate_hz / 1000
    return {"smile": interpolate(np.log(power.to_numpy())[:, None], np.arange(len(power)), steps)[:, 0]}


SMILE = Extractor("smile", ("emg_zygo",), {"smile": "log uV"}, smile)


@pytest.fixture(scope="module")
def runs(simulated, quick, tmp_path_factory):
    """Runs of one fold, by name. Do not write to them."""
    folder = tmp_path_factory.mktemp("runs")
    variants = {
        "skin": {"model": "ridge", "settings": quick | {"channels": "skt"}},
        "all": {"model": ["ridge", "trees"], "settings": quick},
        "smile": {"model": "ridge", "settings": quick | {"channels": "emg_zygo"}, "extractors": [SMILE]},
        "paper": {"preset": "paper-small", "settings": {"steps": 3, "window": 128, "examples": 64, "channels": "gsr"}},
    }
    return {
        n: epic_kit.train(simulated / "data", folder / n, scenario=4, fold=0, **x).run_dir for n, x in variants.items()
    }


@pytest.fixture(scope="module")
def recordings(simulated):
    return sorted((simulated / "data" / TASK / "test/physiology").iterdir())[:4]


def test_a_blend_favours_the_better_run_and_stands_on_its_own(runs, simulated, recordings, tmp_path):
    copies = [shutil.copytree(runs[name], tmp_path / name) for name in ("skin", "all")]
    result = epic_kit.blend([str(copy) for copy in copies], str(folder := tmp_path / "both"))
    for copy in copies:
        shutil.rmtree(copy)
    assert result.settings.model == ("ridge", "ridge_2", "trees")
    assert result.validation.rmse[4]["physiology"] < epic_kit.open_run(runs["skin"]).summary().rmse[4]["physiology"]
    blended, source = (epic_kit.open_run(each).outcome(TASK).test for each in (folder, runs["all"]))
    np.testing.assert_array_equal(blended.values["ridge_2.direct"], source.values["ridge.direct"])

    submission = epic_kit.submit(folder, tmp_path).path
    assert epic_kit.check(submission, simulated / "data", 4, 0).ok
    assert "epic blend ridge ridge_2 trees" in zipfile.ZipFile(submission).read("README.md").decode()
    assert epic_kit.report(tmp_path / "report.html", folder).path.exists()
    both, skin = (epic_kit.predict(recordings, each).frames[recordings[0]] for each in (folder, runs["skin"]))
    assert np.abs(both.arousal - skin.arousal).mean() > 0.01
    with pytest.raises(EpicError, match="holds a blend"):
        epic_kit.train(simulated / "data", folder, scenario=4, fold=0, model="ridge")
    with pytest.raises(EpicError, match="holds a run already"):
        epic_kit.blend([runs["skin"], runs["all"]], folder)


def test_learners_that_read_different_things_keep_their_members_and_predict(runs, recordings, tmp_path, caplog):
    epic_kit.blend([runs["paper"], runs["skin"]], tmp_path / "two")
    assert f"splits that all have: 1 in {TASK}" in caplog.text
    epic_kit.blend([tmp_path / "two", runs["smile"]], folder := tmp_path / "three")
    outcome = epic_kit.open_run(folder).outcome(TASK)
    assert [outcome.members_of(name) for name in ("ridge", "transformer", "ridge_2")] == [2, 1, 2]
    with pytest.raises(EpicError, match="your extractor 'smile'"):
        epic_kit.predict(recordings, folder)
    assert epic_kit.predict(recordings, folder, extractors=[SMILE]).frames[recordings[0]].valence.std() > 0
    noise = epic_kit.submit(folder, tmp_path, ablate="physiology", extractors=[SMILE])
    assert noise.files == 20
    assert "own code for the extractor smile" in zipfile.ZipFile(noise.path).read("README.md").decode()


def test_only_runs_of_the_same_data_and_splits_are_blended(runs, trained, own_data, quick, tmp_path):
    def train(name, **settings):
        return epic_kit.train(own_data, tmp_path / name, fold=0, model="ridge", settings=quick | settings).run_dir

    splits = train("splits", split_seed=1)
    path = next((own_data / TASK / "train/annotations").iterdir())
    pd.read_csv(path).assign(valence=5).to_csv(path, index=False)
    causes = {splits: "other splits", train("changed"): f"other data.*{path.name}", trained: "other folds"}
    for other, cause in (causes | {runs["all"]: "each once", tmp_path / "data": "no run in"}).items():
        with pytest.raises(EpicError, match=cause):
            epic_kit.blend([runs["all"], other], tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_extractor_is_read_in_training_prediction_and_the_noise_test(
    runs, simulated, quick, recordings, tmp_path, caplog
):
    run = epic_kit.open_run(runs["smile"])
    same = run.predict(recordings[0], extractors=[SMILE])
    assert "not quite" not in caplog.text
    frown = Extractor("smile", SMILE.sensors, SMILE.tracks, lambda *given: {"smile": -smile(*given)["smile"]})
    assert np.abs(run.predict(recordings[0], extractors=[frown]).valence - same.valence).mean() > 0.01
    assert "not quite the one" in caplog.text
    with pytest.raises(EpicError, match="other settings: extractors is"):
        epic_kit.train(
            simulated / "data",
            run.folder,
            scenario=4,
            fold=0,
            model="ridge",
            extractors=[frown],
            settings=quick | {"channels": "emg_zygo"},
        )
    with pytest.raises(EpicError, match="Give it again"):
        epic_kit.submit(run.folder, tmp_path, ablate="physiology")
    whole, noise = (
        epic_kit.score(
            epic_kit.submit(run.folder, tmp_path, ablate=x, extractors=[SMILE]).path, simulated / "labels", 4, 0
        )
        for x in (None, "physiology")
    )
    assert whole.rmse < noise.rmse
