"""The main job with default settings, on the real skin conductance and the public half of the labels."""

import epic_kit

MUST_REACH = {1: 0.72, 2: 0.93, 3: 1.17, 4: 1.19}


def test_the_default_run_beats_every_entry_without_a_leak(real_data, tmp_path):
    epic_kit.train(real_data / "data", tmp_path / "run")
    submission = epic_kit.submit(tmp_path / "run", tmp_path)
    checked = epic_kit.check(submission.path, real_data / "data")
    assert (checked.files, checked.faults) == (960, [])

    report = epic_kit.report(tmp_path / "report.html", tmp_path / "run", real_data / "labels")
    assert "CARElab" in report.path.read_text()
    assert report.score.rmse <= 0.95
    for scenario, limit in MUST_REACH.items():
        assert epic_kit.score(submission.path, real_data / "labels", scenario).rmse <= limit
