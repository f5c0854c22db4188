import shutil
import tomllib
import zipfile

import numpy as np
import pytest

import epic_kit
from epic_kit import EpicError
from epic_kit.competition.layout import FoldId
from epic_kit.competition.submission.archive import template_path
from epic_kit.competition.submission.submit import _tables
from epic_kit.core.settings import resolve_settings
from epic_kit.evaluation.run import Run


def test_a_submission_is_valid_and_attempts_count_up(trained, simulated, tmp_path):
    first, second = (epic_kit.submit(trained, tmp_path) for _ in range(2))
    assert [first.path.name, second.path.name] == ["EPiC23_epic-kit_Attempt_1.zip", "EPiC23_epic-kit_Attempt_2.zip"]
    checked = epic_kit.check(first.path, simulated / "data")
    assert (checked.faults, checked.warnings, checked.files) == ([], [], first.files)
    assert not any("Not a full entry" in note for note in first.notes)
    before = first.path.read_bytes()
    with pytest.raises(EpicError, match="never overwritten"):
        epic_kit.submit(trained, tmp_path, attempt=1)
    assert first.path.read_bytes() == before
    assert epic_kit.submit(trained, tmp_path, ablate="anchor").path.name == "Ablation_anchor_1.zip"
    assert epic_kit.submit(trained, tmp_path).path.name == "EPiC23_epic-kit_Attempt_3.zip"


@pytest.mark.parametrize("team", ["my_team", "v1.2", "../up", ""])
def test_a_bad_team_name_is_refused_before_any_work(tmp_path, team):
    with pytest.raises(EpicError, match="team name"):
        epic_kit.submit(tmp_path / "no run", tmp_path, team=team)


def test_a_partial_run_says_so(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("scenario_[13]", "fold_4"))
    note = epic_kit.submit(tmp_path / "run", tmp_path).notes[-1]
    assert "covers only scenario 2 (4 of 5 folds), scenario 4." in note


def test_a_zip_that_fails_its_check_does_not_appear(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("epic_kit.core.trials.HALF_RANGE", float("nan"))
    with pytest.raises(EpicError, match="failed its check"):
        epic_kit.submit(trained, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_zip_says_how_to_reproduce_it(trained, tmp_path):
    with zipfile.ZipFile(epic_kit.submit(trained, tmp_path).path) as archive:
        extras = {name: archive.read(name).decode() for name in archive.namelist() if not name.startswith("results/")}
    assert resolve_settings(overrides=tomllib.loads(extras["settings.toml"])) == Run.open(trained).settings
    assert "torch==" in extras["requirements.txt"]
    assert "epic train --config settings.toml --data DATA --scenario all" in extras["README.md"]
    assert str(trained.parent.parent) not in "".join(extras.values())


def test_each_ablation_loses_what_it_takes_away(trained, simulated, tmp_path):
    def rmse(ablate, scenario):
        path = tmp_path / str(ablate)
        submission = next(path.glob("*.zip"), None) or epic_kit.submit(trained, path, ablate=ablate).path
        return epic_kit.score(submission, simulated / "labels", scenario).rmse

    assert rmse("physiology", 4) > rmse(None, 4) + 0.3
    assert rmse("cohort", 4) > rmse(None, 4) + 0.1
    assert rmse("anchor", 1) > rmse(None, 1) + 0.1


def test_an_ablation_is_no_entry_and_uses_up_no_number(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("scenario_[123]"))
    names = [epic_kit.submit(run, tmp_path, ablate=each).path.name for each in ("anchor", None, "anchor", None)]
    entries = [f"EPiC23_epic-kit_Attempt_{number}.zip" for number in (1, 2)]
    assert names == ["Ablation_anchor_1.zip", entries[0], "Ablation_anchor_2.zip", entries[1]]


def test_the_noise_test_reads_the_cache_and_is_the_same_in_workers(simulated, quick, tmp_path, monkeypatch):
    def results():
        with zipfile.ZipFile(epic_kit.submit(run, tmp_path, ablate="physiology", device="cpu").path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    run = epic_kit.train(simulated / "data", tmp_path / "run", scenario=4, model="ridge", settings=quick).run_dir
    monkeypatch.setattr("epic_kit.io.inputs.read_session", None)
    alone = results()
    monkeypatch.setenv("EPIC_WORKERS", "2")
    assert results() == alone


def test_the_noise_test_refuses_other_data(trained, own_data, tmp_path):
    with pytest.raises(EpicError, match="has no scenario_1"):
        epic_kit.submit(trained, tmp_path / "out", ablate="physiology", data=own_data)


def test_each_file_keeps_its_own_kind_of_times():
    fold, values = FoldId(1), np.array([[5.0, 6.12341], [1.0, 2.0]])
    tables = _tables({(fold, "a"): (np.array([0.5, 50]), values), (fold, "b"): (np.array([0.0, 50]), values[::-1])})
    assert tables[template_path(fold, "a")] == b"time,valence,arousal\n0.5,5.0,6.1234\n50.0,1.0,2.0\n"
    assert tables[template_path(fold, "b")] == b"time,valence,arousal\n0,1.0,2.0\n50,5.0,6.1234\n"
