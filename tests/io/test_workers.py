"""Large jobs are parsed in other processes. These make every job count as large."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
from epic_kit.core import workers
from epic_kit.core.errors import EpicError
from epic_kit.io import readers

PREAMBLE = """
import multiprocessing, os, sys, time
from epic_kit.core import workers
workers.polars.thread_pool_size = lambda: 2
"""


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(workers.polars, "thread_pool_size", lambda: 2)


def start(tmp_path, body, **options):
    (script := tmp_path / "script.py").write_text(PREAMBLE + body)
    return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True, **options)


def test_workers_give_the_same_tracks_and_the_same_faults(data, tmp_path, monkeypatch):
    expected = load_folds(find_folds(data), "tracks")[0].train[0].inputs.values
    monkeypatch.setenv("EPIC_CACHE", str(tmp_path / "second cache"))
    monkeypatch.setattr(readers, "WORKER_BYTES", 0)
    monkeypatch.setattr(readers.cache, "store", None)  # in this process only
    monkeypatch.setattr(readers.cache.KnownDigests, "save", lambda _: None)
    np.testing.assert_array_equal(load_folds(find_folds(data), "tracks")[0].train[0].inputs.values, expected)
    (data / "scenario_1/train/physiology/sub_2_vid_3.csv").write_text("time,gsr,skt\n0,1,1\n50,oops,1\n")
    with pytest.raises(EpicError, match=r"sub_2_vid_3.csv, line 3: gsr holds the text 'oops'"):
        load_folds(find_folds(data), "tracks")


def test_workers_disturb_neither_the_working_folder_nor_the_environment_nor_joblib(tmp_path):
    (folder := tmp_path / "study").mkdir()
    for name in ("signal", "random"):
        (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s file was run')")
    body = """
import joblib, numpy
before, pool = dict(os.environ), workers.Workers()
pool.call(print, "worker")
pool.close()
os.chdir("..")
print(os.environ == before, *joblib.Parallel(2)(joblib.delayed(len)(numpy.ones(10**6)) for _ in range(2)))
"""
    script = start(tmp_path, body, cwd=folder, stderr=subprocess.PIPE)
    assert script.communicate() == ("worker\nTrue 1000000 1000000\n", "")


def test_a_worker_that_dies_gives_a_clear_error():
    with closing(workers.Workers()) as pool, pytest.raises(EpicError, match="has died"):
        pool.call(os._exit, 1)


@pytest.mark.skipif(os.name == "nt", reason="needs fork")
def test_a_daemon_does_the_work_itself(tmp_path):
    body = """
work = lambda: workers.Workers().call(lambda caller: print(caller == os.getpid()), os.getpid())
(daemon := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
daemon.join()
"""
    assert start(tmp_path, body).communicate()[0] == "True\n"


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_workers_do_not_rerun_the_script_and_end_when_it_is_killed(tmp_path):
    body = """
print("script", flush=True)
workers.Workers().call(lambda: (print("worker", flush=True), time.sleep(600)))
"""
    script = start(tmp_path, body)
    assert [script.stdout.readline() for _ in range(2)] == ["script\n", "worker\n"]
    script.send_signal(signal.SIGKILL)
    assert script.communicate(timeout=120)[0] == ""  # the pipe stays open for as long as a worker lives
