import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import epic_kit
from epic_kit import EpicError
from epic_kit.io import inputs

SMALL = {"model": "ridge", "members": 2, "examples": 128}
OPTIONS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture
def parsed(monkeypatch, tmp_path):
    """How often each recording has been parsed, starting from an empty cache."""
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "cache"))
    counts, read = Counter(), inputs.read_session
    monkeypatch.setattr(inputs, "read_session", lambda path, options: counts.update([path]) or read(path, options))
    return counts


def test_a_grid_makes_ordinary_runs_and_resumes(simulated, tmp_path, command):
    words = ["sweep", "--data", simulated / "data", "--scenario", 4, "--fold", 0, "--run-dir", tmp_path, *OPTIONS]
    words += ["--grid", "smoothing_s=5,2.0", "--grid", "channels=gsr+temp"]
    printed = command(*words)
    first, second = (tmp_path / f"smoothing_s={value}_channels=gsr+skt" for value in (5, 2))
    assert set(tmp_path.iterdir()) == {first, second}
    assert all(text in printed for text in ("in validation", "constant", "anchor", first.name, second.name))
    assert epic_kit.open_run(second).settings.smoothing_s == 2
    kept, lost = (epic_kit.open_run(run).outcome_path("scenario_4/fold_0") for run in (first, second))
    written = kept.stat().st_mtime_ns
    lost.unlink()
    assert command(*words) == printed
    assert lost.exists() and kept.stat().st_mtime_ns == written


def test_the_ranks_of_torchrun_share_the_variants(simulated, pair, tmp_path, assert_same):
    launch = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    words = ["sweep", "--data", simulated / "data", "--scenario", "4", "--fold", "0", "--run-dir", tmp_path, *OPTIONS]
    launch += ["--nproc-per-node=2", "-m", "epic_kit", *words, "--grid", "seed=1,0"]
    done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("RMSE in validation") == done.stderr.count("Gaps:") == done.stderr.count("Rank 1.") == 1
    assert_same(tmp_path / "seed=0", pair[0], atol=1e-5)


def test_without_each_channel_reads_once_and_equals_train(simulated, parsed, tmp_path, monkeypatch, assert_same):
    data = shutil.copytree(simulated / "data/scenario_4/fold_0", tmp_path / "data/scenario_4/fold_0").parents[1]
    settings = SMALL | {"channels": "ecg,bvp,gsr"}
    runs = epic_kit.sweep(data, tmp_path / "sweep", without_each_channel=True, settings=settings).runs
    assert [run.name for run in runs] == ["all_channels", "without_ecg", "without_bvp", "without_gsr"]
    assert set(parsed.values()) == {1}
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "another cache"))
    for run, channels in zip(runs[1:3], ("bvp,gsr", "ecg,gsr"), strict=True):
        assert_same(run, epic_kit.train(data, tmp_path / channels, settings=SMALL | {"channels": channels}).run_dir)


def test_a_recording_with_only_the_dropped_sensor_counts_as_gaps(lab_sweep, lab_study, tmp_path, assert_same):
    assert lab_sweep.table.run.tolist() == ["constant", "anchor", "all_channels", "without_gsr", "without_skt"]
    run = epic_kit.open_run(lab_sweep.runs[2])
    gaps = {name: own for task in run.started() for name, own in run.data_record(task)["gaps"].items()}
    assert len(gaps) == 18 and gaps["P6/calm"] == {"gsr": 1} and gaps["P5/calm"]["gsr"] < 0.1
    assert_same(run.folder, epic_kit.train(lab_study, tmp_path, folds=2, settings=SMALL | {"channels": "gsr"}).run_dir)


def test_sensors_in_files_of_their_own_keep_the_trials(lab_frames, parsed, tmp_path, monkeypatch, assert_same):
    recordings, ratings = lab_frames
    ids = {subject: f"P{number}" for number, subject in enumerate(ratings.subject.unique())}
    for (subject, film), frame in recordings.items():
        for sensor in frame.columns[1:]:
            own = frame[["time", sensor]][3 if sensor == "gsr" else 0 :]
            own.to_csv(tmp_path / f"{ids[subject]}-{film}-{sensor}.csv", index=False)
    ratings.assign(subject=ratings.subject.map(ids)).to_csv(tmp_path / "ratings.csv", index=False)
    (study := tmp_path / "study.toml").write_text(
        'recordings = "{subject}-{stimulus}-*.csv"\nratings = "ratings.csv"\ntime_unit = "s"\n'
        "[targets]\nstress = [0, 100]"
    )
    result = epic_kit.sweep(study, tmp_path / "sweep", without_each_channel=True, folds=2, settings=SMALL)
    assert (result.comparison.left_out, len(result.runs)) == (0, 3)
    assert max(parsed.values()) == 2  # alone, and joined with its partner, as for any one run
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "another cache"))
    alone = epic_kit.train(study, tmp_path / "gsr", folds=2, settings=SMALL | {"channels": "gsr"})
    assert_same(result.runs[2], alone.run_dir)


def test_models_are_objects_or_files_and_their_folders_are_safe(lab_study, tmp_path):
    (tmp_path / "my models.py").write_text("from sklearn.linear_model import Ridge\nmine = Ridge(7)")
    grid = {"model": [Ridge(1), Ridge(1e6), f"{tmp_path}/my models.py:mine"], "seed": np.arange(1)}
    result = epic_kit.sweep(lab_study, tmp_path / "sweep", grid=grid, folds=2, settings=SMALL)
    assert set((tmp_path / "sweep").iterdir()) == set(result.runs) and result.runs[2].name == "model=mine_seed=0"
    assert result.table.model[2:].tolist() == ["Ridge: Ridge(alpha=1)", "Ridge: Ridge(alpha=1000000.0)", "mine"]
    pd.testing.assert_frame_equal(result.table, epic_kit.compare_runs(result.runs))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to vary"),
        (["--grid", "width"], "KEY=A,B"),
        (["--grid", "width=32,"], "lacks a value"),
        (["--grid", "wdth=32,64"], "Unknown setting wdth"),
        (["--grid", "width=32,33"], "multiple of heads.*width=33"),
        (["--grid", "width=32,032"], "width=32 twice"),
        (["--grid", "width=32", "--grid", "width=64"], "width=32,64"),
        (["--grid", "model=ridge,../forest"], "Unknown model"),
        (["--grid", "split_seed=0,1"], "same splits"),
        (["--grid", "seed=" + ",".join(map(str, range(201)))], "at most 200"),
        (["--without-each-channel", "--channels", "gsr"], "two sensors"),
    ],
)
def test_a_bad_variant_is_refused_before_anything_trains(words, message, simulated, tmp_path, command):
    with pytest.raises(EpicError, match=message):
        command("sweep", "--data", simulated / "data", "--run-dir", tmp_path / "sweep", *OPTIONS, *words)
    assert not (tmp_path / "sweep").exists()


def test_a_missing_sensor_and_a_runs_own_folder_are_refused(lab_study, pair, tmp_path):
    with pytest.raises(EpicError, match="no recording has ecg"):
        epic_kit.sweep(lab_study, tmp_path / "sweep", grid={"channels": "gsr,ecg"}, settings=SMALL)
    assert not (tmp_path / "sweep").exists()
    with pytest.raises(EpicError, match="is a run"):
        epic_kit.sweep(lab_study, pair[0], grid={"seed": [0, 1]})
