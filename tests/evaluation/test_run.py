"""The run folder's guards, and resuming after every kind of stop."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import epic_kit
from epic_kit import EpicError
from epic_kit.evaluation.run import exclusive
from epic_kit.models import neural
from epic_kit.signals import TRACKS_VERSION

FOLD_0, FOLD_1 = "scenario_4/fold_0", "scenario_4/fold_1"
LONGER = {"model": "transformer", "steps": 60}

# The command, with a checkpoint after every stretch, sending itself a signal when it is about to rename a file.
STOPPING = """
import os, pathlib, sys
from epic_kit.cli import main
from epic_kit.models import neural

neural.STRETCH, neural.CHECKPOINT_S, neural.CHECKPOINT_SHARE = 25, 0, float("inf")
replace, (suffix, number) = pathlib.Path.replace, os.environ["STOP"].split()

def stopping(path, target):
    if target.as_posix().endswith(suffix):
        os.kill(os.getpid(), int(number))
    return replace(path, target)

pathlib.Path.replace = stopping
main()
"""


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.safetensors")}


@pytest.fixture
def run_dir(trained, tmp_path):
    """Scenario 4 of the finished run, moved."""
    ignore = shutil.ignore_patterns("scenario_[123]")
    return Path(shutil.copytree(trained, tmp_path / "moved run", ignore=ignore))


@pytest.fixture(scope="module")
def unbroken(simulated, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return epic_kit.train(simulated / "data", folder, scenario=4, settings=quick | LONGER).run_dir


def test_adding_a_scenario_keeps_the_finished_folds(simulated, quick, run_dir, trained, assert_same):
    before = stamps(run_dir)
    epic_kit.train(simulated / "data", run_dir, scenario=4, settings=quick)
    epic_kit.train(simulated / "data", run_dir, scenario=1, settings=quick)
    assert before.items() < stamps(run_dir).items()
    assert_same(run_dir, trained, "scenario_1", FOLD_0, FOLD_1)


@pytest.mark.parametrize("change", [{"seed": 1}, {"channels": "gsr"}, {"cohort": False}])
def test_other_settings_are_refused(simulated, quick, run_dir, change):
    before = stamps(run_dir)
    with pytest.raises(EpicError, match=f"other settings: {next(iter(change))} is"):
        epic_kit.train(simulated / "data", run_dir, scenario=4, settings=quick | change)
    assert stamps(run_dir) == before


def test_other_data_is_refused_even_for_a_new_scenario(simulated, own_data, quick, run_dir):
    shutil.copytree(simulated / "data/scenario_1", own_data / "scenario_1")
    path = next((own_data / FOLD_1 / "train/annotations").iterdir())
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(EpicError, match=f"other data: 1 of the files .* {FOLD_1}/train/annotations/{path.name}"):
        epic_kit.train(own_data, run_dir, scenario=1, settings=quick)
    shutil.rmtree(own_data / "scenario_4")
    with pytest.raises(EpicError, match="none of the folds"):
        epic_kit.train(own_data, run_dir, scenario=1, settings=quick)
    assert not (run_dir / "scenario_1").exists()


def test_a_second_job_is_refused(simulated, quick, run_dir):
    with exclusive(run_dir), pytest.raises(EpicError, match="Another process"):
        epic_kit.train(simulated / "data", run_dir, scenario=4, settings=quick)


def test_other_folders_are_left_alone(own_data, quick, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/notes.txt").write_text("mine")
    with pytest.raises(EpicError, match="left alone"):
        epic_kit.train(own_data, tmp_path / "thesis", settings=quick)
    with pytest.raises(EpicError, match="inside the data folder"):
        epic_kit.train(own_data, own_data / "run", settings=quick)
    assert [path.name for folder in (own_data, tmp_path / "thesis") for path in folder.iterdir()] == [
        "scenario_4",
        "notes.txt",
    ]


@pytest.mark.parametrize("name", ["member_1.safetensors", "outcome.safetensors"])
@pytest.mark.parametrize("harm", [lambda old: old[:-9], lambda old: flipped(old, len(old) // 2)], ids=["cut", "flip"])
def test_a_damaged_file_is_named_and_made_again(simulated, quick, run_dir, trained, assert_same, name, harm):
    path = run_dir / FOLD_1 / name
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(EpicError, match=f"fold_1/{name} is damaged"):
        epic_kit.train(simulated / "data", run_dir, scenario=4, settings=quick)
    path.unlink()
    epic_kit.train(simulated / "data", run_dir, scenario=4, settings=quick)
    assert path.exists()
    assert_same(run_dir, trained)


def test_a_scenario_that_is_refused_leaves_the_run_usable(simulated, own_data, quick, run_dir, tmp_path):
    shutil.copytree(simulated / "data/scenario_3/fold_0", own_data / "scenario_3/fold_0")
    paths = list((own_data / "scenario_3/fold_0/train").rglob("*.csv"))
    for path in paths:
        if path.name.split("_")[-1] != paths[0].name.split("_")[-1]:
            path.unlink()
    with pytest.raises(EpicError, match="at least two quadrants"):
        epic_kit.train(own_data, run_dir, settings=quick)
    assert epic_kit.submit(run_dir, tmp_path).folds == [FOLD_0, FOLD_1]


def test_a_run_of_earlier_tracks_stays_usable_but_grows_no_further(simulated, quick, run_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("epic_kit.evaluation.run.TRACKS_VERSION", TRACKS_VERSION + 1)
    with pytest.raises(EpicError, match="cannot be trained further"):
        epic_kit.train(simulated / "data", run_dir, scenario=1, settings=quick)
    assert epic_kit.submit(run_dir, tmp_path).files == 40


def test_a_later_format_is_refused(run_dir):
    (run_dir / "run.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(EpicError, match="format 3"):
        epic_kit.submit(run_dir, run_dir)


def test_a_full_disk_at_any_write_loses_nothing(simulated, quick, unbroken, assert_same, tmp_path, monkeypatch, caplog):
    """Each try gets one write further, then finds the disk full."""
    monkeypatch.setattr(neural, "CHECKPOINT_S", 0)
    monkeypatch.setattr(neural, "CHECKPOINT_SHARE", float("inf"))
    caplog.set_level("INFO", "epic_kit")
    flush, tries, flushed = os.fsync, 0, 0

    def filling(descriptor):
        nonlocal flushed
        flushed += 1
        if flushed > tries:
            raise OSError(errno.ENOSPC, "No space left on device")
        flush(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    for tries in range(20):  # noqa: B007
        flushed = 0
        try:
            epic_kit.train(simulated / "data", tmp_path, scenario=4, settings=quick | LONGER)
            break
        except OSError:
            assert not list(tmp_path.rglob("*.partial"))
    assert tries > 3
    assert "Resuming scenario_4/fold_0 member 0 from step" in caplog.text
    assert_same(tmp_path, unbroken, FOLD_0, FOLD_1)
    assert (tmp_path / FOLD_0 / "member_0.jsonl").read_text() == (unbroken / FOLD_0 / "member_0.jsonl").read_text()
    assert not list(tmp_path.rglob("checkpoint*"))


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_the_same_command_resumes_after_a_signal(
    simulated, quick, quick_options, unbroken, assert_same, tmp_path, caplog, name
):
    command = ["train", "--scenario", "4", "--data", simulated / "data", "--run-dir", tmp_path, *quick_options]
    command += ["--set", "steps=60", "--model", "transformer"]
    stop = {"STOP": f"{FOLD_1}/member_1.safetensors {getattr(signal, name)}"}
    stopped = subprocess.run([sys.executable, "-c", STOPPING, *command], env=os.environ | stop, capture_output=True)
    assert stopped.returncode != 0
    assert b"Traceback" not in stopped.stderr
    finished = stamps(tmp_path / FOLD_0)

    checkpoint = next((tmp_path / FOLD_1).glob("checkpoint_*"))
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(EpicError, match=f"{checkpoint.name} is damaged"):
        epic_kit.train(simulated / "data", tmp_path, scenario=4, settings=quick | LONGER)
    checkpoint.write_bytes(whole)

    epic_kit.train(simulated / "data", tmp_path, scenario=4, settings=quick | LONGER)
    assert f"Resuming {FOLD_1} member 0 from step 50" in caplog.text
    assert stamps(tmp_path / FOLD_0) == finished
    assert not list(tmp_path.rglob("*.partial"))
    assert_same(tmp_path, unbroken, FOLD_0, FOLD_1)


@pytest.mark.skipif(sys.platform != "linux", reason="keeps Gloo to Linux's loopback interface")
def test_two_ranks_match_one_process_after_one_is_killed(simulated, quick_options, unbroken, assert_same, tmp_path):
    def torchrun(*program, **environment):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
        launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
        command = ["train", "--scenario", "4", "--data", simulated / "data", "--run-dir", tmp_path / "run"]
        command += [*quick_options, "--set", "steps=60", "--model", "transformer", "--device", "cpu"]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environment
        return subprocess.run(
            [*launcher, *program, *command], env=environment, capture_output=True, text=True, timeout=300
        )

    (script := tmp_path / "stopping.py").write_text(STOPPING)
    killed = torchrun(script, STOP=f"{FOLD_1}/member_0.safetensors {signal.SIGKILL}")
    assert killed.returncode != 0
    assert "Rank 1. Back end" in killed.stderr
    assert not (tmp_path / "run" / FOLD_1 / "outcome.safetensors").exists()

    resumed = torchrun("-m", "epic_kit")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("Constant 5") == 1
    assert_same(tmp_path / "run", unbroken, FOLD_0, FOLD_1)
