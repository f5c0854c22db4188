"""What a newcomer tries first: it works, or the refusal says what would."""

import shutil

import pandas as pd
import pytest

import epic_kit
from epic_kit import EpicError


@pytest.fixture(scope="module")
def entry(trained, tmp_path_factory):
    return epic_kit.submit(trained, tmp_path_factory.mktemp("zips"))


@pytest.mark.parametrize(("scenario", "fold", "files"), [("all", None, 160), ("4", None, 40), ("4", "0", 20)])
def test_scenario_and_fold_may_be_text_and_a_submission_stands_for_its_zip(entry, simulated, scenario, fold, files):
    assert epic_kit.score(entry, simulated / "labels", scenario, fold).file_count == files
    checked = epic_kit.check(entry, simulated / "data", scenario, fold)
    assert checked.ok and checked.files == files


@pytest.mark.parametrize(("scenario", "fold", "number"), [("all", None, 1), ("2", "0", 2)])
def test_frames_without_a_task_take_the_scenario_as_text(scenario, fold, number):
    labels = pd.DataFrame({"subject": 1, "stimulus": 2, "time": [0, 50], "valence": 6.0, "arousal": 4.0})
    score = epic_kit.score(labels.assign(valence=7.0), labels, scenario, fold)
    assert (score.rmse, score.summary[0].scenario) == (0.5, number)


def test_model_is_not_taken_for_a_choice_among_a_runs_models(trained, simulated, tmp_path):
    recording = next((simulated / "data/scenario_1/test/physiology").iterdir())
    with pytest.raises(EpicError, match="only for --ablate physiology"):
        epic_kit.submit(trained, tmp_path, model="ridge")
    with pytest.raises(EpicError, match="all its models"):
        epic_kit.submit(trained, tmp_path, model="ridge", ablate="physiology")
    with pytest.raises(EpicError, match="all its models"):
        epic_kit.predict(recording, trained, tmp_path, model="ridge")
    assert not list(tmp_path.iterdir())


def test_runs_zips_and_folders_of_runs_are_told_apart(trained, entry, simulated, tmp_path):
    with pytest.raises(EpicError, match="is a run, not a submission"):
        epic_kit.score(trained, simulated / "labels")
    with pytest.raises(EpicError, match="epic score"):
        epic_kit.compare_runs(entry)
    with pytest.raises(EpicError, match="runs inside it"):
        epic_kit.submit(trained.parent, tmp_path)
    with pytest.raises(EpicError, match="names the folder"):
        epic_kit.submit(trained, tmp_path / "mine.zip")
    with pytest.raises(EpicError, match="whole number"):
        epic_kit.submit(trained, tmp_path, attempt="3")


def test_a_folder_of_runs_can_be_blended(trained, tmp_path):
    for name in "ab":
        shutil.copytree(trained, tmp_path / "sweep" / name, ignore=shutil.ignore_patterns("scenario_[123]"))
    assert epic_kit.open_run(epic_kit.blend(tmp_path / "sweep", tmp_path / "both")).blend_of == ["a", "b"]
