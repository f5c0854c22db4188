import re
import shutil

import pandas as pd
import pytest

import epic_kit
from epic_kit import EpicError
from epic_kit.competition.leaderboard import board_for


def text_of(path):
    return re.sub(r'src="data:[^"]*"', "", path.read_text(encoding="utf-8"))


def test_the_page_shows_the_submissions_score_and_needs_no_other_file(trained, simulated, tmp_path):
    labels = shutil.copytree(simulated / "labels/scenario_4", tmp_path / "labels/scenario_4").parent
    result = epic_kit.report(tmp_path / "report.html", trained, labels)
    scored = epic_kit.score(epic_kit.submit(trained, tmp_path).path, labels)
    page = text_of(result.path)
    assert result.score.rmse == pytest.approx(scored.rmse, abs=1e-4)
    assert f"<strong>{result.score.rmse:.3f}</strong>" in page
    assert result.finding.startswith(f"On the test files the RMSE is {result.score.rmse:.3f}.")
    assert re.findall(r'(?:src|href)="([^"]*)', page) == ["#words"]
    assert "CARElab" not in page and ">nan" not in page
    assert re.findall(r'alt="(\w+), scenario \d: training loss', page) == ["transformer"] * 4


def test_a_study_with_unlike_scales_and_one_rating_per_trial(lab_sweep, lab_frames, tmp_path):
    run = epic_kit.open_run(shutil.copytree(lab_sweep.runs[0], tmp_path / "<b>mine & yours"))
    result = epic_kit.report(tmp_path / "report.html", run.folder, figures=tmp_path / "figures")
    page = text_of(result.path)
    assert result.score is None and result.finding.startswith("On the outer folds the RMSE in % of the scale is")
    assert not re.search("scenario|competition|leaderboard|video|valence|Learning curves", page, re.IGNORECASE)
    assert "&lt;b&gt;mine &amp; yours" in page and "<b>" not in page
    assert all(cell in page for row in run.summary().rows for cell in row)
    assert "CCC pooled" in page and "Control, over the constant" in page and "gsr is dead or missing in P6/" in page

    assert all(path.read_bytes().startswith(b"%PDF") and path.with_suffix(".csv").exists() for path in result.figures)
    assert len(result.figures) == page.count("<img")
    numbers = pd.read_csv(tmp_path / "figures/agreement_target_1.csv")
    assert sorted(numbers.rated) == pytest.approx(sorted(lab_frames[1].stress))
    assert sorted(numbers.predicted) == pytest.approx(sorted(run.predictions().stress))
    assert "'=1+1" in pd.read_csv(tmp_path / "figures/errors_by_subject.csv").subject.tolist()


def test_several_runs_are_compared_out_of_fold(pair, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = command("report", *pair)
    page, table = text_of(tmp_path / "report.html"), epic_kit.compare_runs(pair)
    assert printed.startswith("In validation, ") and "each predicted out of fold" in page
    assert f"<td>{table.difference.iloc[-1]:+.3f}</td>" in page and "members = 3 (not 2)" in page


def test_nothing_is_written_if_a_file_would_be_lost(lab_sweep, tmp_path):
    out, mine, run = tmp_path / "report.html", tmp_path / "gains.csv", lab_sweep.runs[0]
    for path in (mine, out):
        path.write_text("mine")
        with pytest.raises(EpicError, match=rf"{path.name} exists.*--force"):
            epic_kit.report(out, run, figures=tmp_path)
        assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]
        path.unlink()
    out.write_text("mine")
    assert "Signal quality" in text_of(epic_kit.report(out, run, force=True).path)


def test_the_leaderboard_appears_only_for_its_own_files():
    assert "public half" in board_for({1: 1.6042, 3: 1.2258}, 240).files
    assert "960" in board_for({4: 1.272}, 240).files
    assert board_for({1: 1.6042, 3: 1.24}, 240) is None
    assert board_for({4: 1.272}, 24) is None
