import re
import shutil

import pytest

import epic_kit
from epic_kit.competition.leaderboard import board_for


def test_the_page_shows_the_submissions_score_and_needs_no_other_file(trained, simulated, tmp_path):
    result = epic_kit.report(tmp_path / "report.html", trained, simulated / "labels")
    scored = epic_kit.score(epic_kit.submit(trained, tmp_path).path, simulated / "labels")
    page = result.path.read_text()
    assert result.score.rmse == pytest.approx(scored.rmse, abs=1e-4)
    assert f"<strong>{result.score.rmse:.3f}</strong>" in page
    assert re.findall(r'(?:src|href)="([^:"]*)', page) == ["data"] * 4
    assert "CARElab" not in page


def test_without_labels_it_is_out_of_fold_and_names_stay_text(trained, tmp_path):
    run_dir = shutil.copytree(trained, tmp_path / "<b>mine & yours")
    page = epic_kit.report(tmp_path / "report.html", run_dir).path.read_text()
    assert "each predicted out of fold" in page
    assert "&lt;b&gt;mine &amp; yours" in page
    assert "<b>" not in page


def test_the_leaderboard_appears_only_for_its_own_files():
    assert "public half" in board_for({1: 1.6042, 3: 1.2258}, 240).files
    assert "960" in board_for({4: 1.272}, 240).files
    assert board_for({1: 1.6042, 3: 1.24}, 240) is None
    assert board_for({4: 1.272}, 24) is None
