import os
import signal
import subprocess
import sys

import pytest

from epic_kit.core.errors import EpicError
from epic_kit.core.parallel import core_count, in_parallel
from epic_kit.core.progress import log

posix = pytest.mark.skipif(os.name == "nt", reason="needs signals and fork")
PREAMBLE = """
import multiprocessing, os, sys, time
from epic_kit.core.parallel import in_parallel
"""


def start(tmp_path, body, **options):
    (script := tmp_path / "script.py").write_text(PREAMBLE + body)
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, script], stdout=pipe, stderr=pipe, text=True, **options)


def test_results_come_in_order_with_warnings_from_workers_that_follow_this_process(tmp_path, monkeypatch, caplog):
    def work(item):
        log.warning("item %d is 100%% odd", item)
        return item, os.getpid(), os.getcwd(), os.environ["EPIC_CACHE"], os.environ["POLARS_MAX_THREADS"]  # noqa: PTH109

    first = list(in_parallel(work, range(4), processes=2))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EPIC_CACHE", "elsewhere")
    second = list(in_parallel(work, range(4), processes=2))
    assert [row[0] for row in second] == [0, 1, 2, 3]
    assert {row[2:] for row in second} == {(str(tmp_path), "elsewhere", "1")}
    workers = {row[1] for row in first + second}
    assert len(workers) <= 2 and os.getpid() not in workers
    assert caplog.messages == [f"item {item} is 100% odd" for item in range(4)] * 2
    assert list(in_parallel(lambda _: os.getpid(), range(2), processes=1)) == [os.getpid()] * 2


def test_the_ranks_of_torchrun_share_the_cores(monkeypatch):
    monkeypatch.delenv("EPIC_WORKERS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("POLARS_MAX_THREADS", "4")
    assert core_count() == 2
    monkeypatch.setenv("POLARS_MAX_THREADS", "1")
    assert core_count() == 1
    monkeypatch.setenv("EPIC_WORKERS", "5")
    assert core_count() == 5
    monkeypatch.setenv("EPIC_WORKERS", "0")
    with pytest.raises(EpicError, match="EPIC_WORKERS"):
        core_count()


def test_a_worker_that_dies_gives_a_clear_error():
    with pytest.raises(EpicError, match="has died"):
        list(in_parallel(os._exit, [1, 1], processes=2))


@posix
def test_workers_disturb_neither_the_working_folder_nor_the_environment_nor_joblib_nor_a_daemon(tmp_path):
    (folder := tmp_path / "study").mkdir()
    for name in ("signal", "random"):
        (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s file was run')")
    body = """
import joblib, numpy
work = lambda: print(set(in_parallel(lambda _: os.getpid(), [1, 2], processes=2)) == {os.getpid()})
(daemon := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
daemon.join()
before = dict(os.environ)
print(*in_parallel(abs, [-1, -2], processes=2))
os.chdir("..")
print(os.environ == before, *joblib.Parallel(2)(joblib.delayed(len)(numpy.ones(10**6)) for _ in range(2)))
"""
    assert start(tmp_path, body, cwd=folder).communicate() == ("True\n1 2\nTrue 1000000 1000000\n", "")


@posix
@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_workers_do_not_rerun_the_script_and_end_with_it(tmp_path, ending):
    body = """
print("script", flush=True)
try:
    list(in_parallel(lambda _: (os.write(1, b"worker\\n"), time.sleep(600)), [1, 2], processes=2))
except KeyboardInterrupt:
    pass
"""
    script = start(tmp_path, body, start_new_session=True)
    assert [script.stdout.readline() for _ in range(3)] == ["script\n", "worker\n", "worker\n"]
    if ending == "killed":
        script.kill()
    else:
        os.killpg(script.pid, signal.SIGINT)  # as Ctrl-C does
    out, errors = script.communicate(timeout=120)  # the pipes stay open for as long as a worker lives
    assert out == "" and "Traceback" not in errors
