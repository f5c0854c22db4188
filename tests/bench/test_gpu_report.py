"""`make gpu` without a card: its stages, their limit and the file that they leave."""

import importlib.util
import json
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import typer

from epic_kit import cli
from epic_kit.core.errors import EpicError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the kernels need Linux")


@pytest.fixture(scope="module")
def gpu():
    spec = importlib.util.spec_from_file_location("gpu", Path(__file__).parents[1] / "benchmarks/gpu.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_stage_that_fails_or_hangs_is_recorded_and_the_next_one_runs(gpu, tmp_path):
    def hang(stage):
        """The first command leaves a worker behind, and the second finds the time used up."""
        script = "import subprocess; print(subprocess.Popen(['sleep', '600']).pid)"
        stage.found["worker"] = int(stage.python("-c", script)[0])
        stage._deadline = 0
        stage.python("-c", "import time; time.sleep(600)")

    stages = {
        "fails": lambda stage: stage.python("-c", "raise SystemExit('a wrong sum')"),
        "hangs": hang,
        "passes": lambda stage: stage.found.update(printed=stage.python("-c", "print(6 * 7)")[0]),
    }
    assert not gpu.run_stages(stages, tmp_path / "report.json", {"gpu": "none"})
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    report = json.loads((tmp_path / "report.json").read_text())
    fails, hangs, passes = report["stages"].values()
    assert fails["failure"].startswith("exit status 1") and fails["output"] == "a wrong sum\n"
    assert hangs["failure"].startswith("out of time")
    assert (passes["failure"], passes["printed"], report["passed"], report["gpu"]) == (None, "42\n", False, "none")
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(hangs["worker"]).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("pytorch_rmse", "passes"), [(0.901, True), (1.2, False)])
def test_the_stages_use_options_that_exist_and_compare_the_back_ends(pytorch_rmse, passes, gpu, monkeypatch, tmp_path):
    group, backends = typer.main.get_command(cli.app), []

    def epic(stage, name, *arguments):
        given = group.commands[name].make_context(name, list(map(str, arguments))).params
        if name == "train":
            backends.append(given["backend"])
        elif name == "bench-kernels":
            Path(given["json"]).write_text('{"rows": []}')
        elif name == "submit":
            Path(given["out"]).mkdir()
            Path(given["out"], "any.zip").touch()
        return json.dumps({"rmse": pytorch_rmse if backends[-1:] == ["torch"] else 0.9}), 2.0

    monkeypatch.setattr(gpu.Stage, "epic", epic)
    assert gpu.run_stages({"kernels": gpu.kernels, "job": gpu.simulated_job}, tmp_path / "r.json", {}) == passes
    stages = json.loads((tmp_path / "r.json").read_text())["stages"]
    assert stages["kernels"]["benchmark"] == {"rows": []} and backends == ["triton", "triton", "torch"]
    assert stages["job"]["warm"] == {"train_s": 2.0, "submit_s": 2.0, "rmse": 0.9}
    assert all((gpu.ROOT / word).is_dir() for word in gpu.TESTS.split() if word.startswith("tests/"))


def test_it_refuses_at_once_without_a_card_or_over_a_users_file(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "gpu_obstacle", lambda: "there is no CUDA GPU")
    with pytest.raises(SystemExit, match="nothing was run, because there is no CUDA GPU"):
        gpu.main(["--out", str(path := tmp_path / "notes.json")])
    assert not path.exists()
    path.write_text("mine")
    with pytest.raises(EpicError, match="--force"):
        gpu.run_stages({"never": partial(pytest.fail, "it ran")}, path, {})
