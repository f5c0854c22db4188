"""The commands, as a user types them."""

import os
import shutil
import subprocess
import sys

import pytest
import torch


def test_train_and_submit_need_no_options(epic, own_data, quick_options, tmp_path):
    trained = epic("train", "--scenario", "all", *quick_options, cwd=tmp_path)
    assert "Back end: " in trained.stderr
    assert all(text in trained.stdout for text in ("Anchor alone", "With cohort", "Next: epic submit"))
    assert "members is" not in trained.stderr
    assert "\x1b" not in trained.stdout + trained.stderr
    assert "covers only scenario 4" in epic("submit", cwd=tmp_path).stdout
    assert "valid, 40 files" in epic("check", "submissions/EPiC23_epic-kit_Attempt_1.zip", cwd=tmp_path).stdout


def test_predict_and_report(epic, trained, simulated, tmp_path):
    recording = next((simulated / "data/scenario_1/test/physiology").iterdir())
    done = epic(
        "predict", recording, "--run-dir", trained, "--out", tmp_path, "--channels", "gsr", "--backend", "torch"
    )
    assert "always answering 5" in done.stdout and "Ignored" in done.stderr
    epic("report", "--run-dir", trained, "--out", tmp_path / "report.html")
    assert {path.name for path in tmp_path.iterdir()} == {recording.name, "report.html"}


WITHOUT_TORCH = """
import sys
from epic_kit.cli import app

run, copy, data, labels = sys.argv[1:]
entry = "submissions/EPiC23_epic-kit_Attempt_1.zip"
for command in (
    ["blend", run, copy, "--run-dir", "both"],
    ["submit", "--run-dir", "both"],
    ["check", entry, "--data", data, "--scenario", "4"],
    ["score", entry, "--labels", labels, "--scenario", "4"],
    ["report", "--run-dir", run, "--labels", labels, "--out", "report.html"],
):
    assert not app(command, standalone_mode=False), command
    assert not {"torch", "skops", "sklearn"} & sys.modules.keys(), command
"""


def test_blend_submit_check_score_and_report_import_no_torch(trained, simulated, tmp_path):
    runs = [shutil.copytree(trained, tmp_path / name, ignore=shutil.ignore_patterns("scenario_[123]")) for name in "ab"]
    command = [sys.executable, "-c", WITHOUT_TORCH, *runs, simulated / "data", simulated / "labels"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    "arguments",
    [["submit", "--run-dir", "a", "--run-dir", "b"], ["train", "--seed=1", "--model", "ridge", "--seed", "2"]],
)
def test_a_repeated_option_that_takes_one_value_is_refused(epic, arguments, tmp_path):
    assert "given 2 times" in epic(*arguments, status=2, cwd=tmp_path, env=os.environ | {"COLUMNS": "200"}).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["train"], "epic fetch"), (["train", "--set", "steps"], "KEY=VALUE"), (["submit"], "no run in")],
)
def test_a_failure_says_what_to_do_and_leaves_nothing(epic, tmp_path, arguments, cause):
    assert cause in epic(*arguments, status=1, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_back_end_that_was_asked_for_never_falls_back(epic, own_data, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    assert "--backend triton" in epic("train", "--backend", "triton", status=1, cwd=tmp_path, env=environment).stderr
    assert not (tmp_path / "runs").exists()


def test_help_imports_no_heavy_library():
    code = "import sys, epic_kit.cli; print({'numpy', 'pandas', 'polars', 'scipy', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
