import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import epic_kit
from epic_kit.evaluation.run import Run

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keep tests away from the user's cache and data, and let subprocesses import this checkout.

    Work stays in the tests' own process, where it can be patched, unless a test sets EPIC_WORKERS itself.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPIC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "kernels")]))
        patch.setenv("EPIC_WORKERS", "1")
        patch.delenv("EPIC_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def epic():
    """Run the command as a user would, and expect `status` with no traceback."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "epic_kit", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def real_data():
    """The folder that EPIC_TEST_DATA names: `data`, `labels`, `waveforms` and the paper's submission."""
    if not os.environ.get("EPIC_TEST_DATA"):
        pytest.skip("EPIC_TEST_DATA is not set")
    return Path(os.environ["EPIC_TEST_DATA"])


@pytest.fixture(scope="session")
def simulated(tmp_path_factory, isolated_environment):
    """A folder with the tiny simulated set's `data` and `labels`. Do not write to it."""
    folder = tmp_path_factory.mktemp("simulated")
    epic_kit.simulate(folder)
    return folder


@pytest.fixture(scope="session")
def quick():
    """Settings that train in a moment."""
    network = {"steps": 6, "batch": 8, "width": 8, "mlp_width": 8, "layers": 1}
    return network | {"model": "transformer,ridge", "members": 2, "examples": 256, "stride_s": 5}


@pytest.fixture(scope="session")
def quick_options(quick):
    return [word for key, value in quick.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="session")
def trained(simulated, quick, tmp_path_factory):
    """A quick run of all scenarios on the simulated set. Do not write to it."""
    return epic_kit.train(simulated / "data", tmp_path_factory.mktemp("trained") / "run", settings=quick).run_dir


@pytest.fixture
def own_data(simulated, tmp_path):
    """A copy of scenario 4, with its two folds, that a test may change."""
    shutil.copytree(simulated / "data/scenario_4", tmp_path / "data/scenario_4")
    return tmp_path / "data"


@pytest.fixture(scope="session")
def predictions():
    """A run's final test predictions [rows, targets] on the standard scale, by task."""

    def read(run_dir):
        run = Run.open(run_dir)
        return {task: out.test.predict(run.final_stage, out.weights) for task, out in run.outcomes().items()}

    return read


@pytest.fixture(scope="session")
def assert_same():
    """Hold a run's tasks to another's: every source's test predictions, whatever its weight, and the final ones."""

    def compare(run_dir, expected_dir, *tasks, atol=0):
        run, expected = Run.open(run_dir), Run.open(expected_dir)
        for task in tasks or run.outcomes():
            found, wanted = (
                out.test.values | {"final": out.test.predict(run.final_stage, out.weights)}
                for out in (run.outcome(task), expected.outcome(task))
            )
            assert found.keys() == wanted.keys()
            for name, values in found.items():
                np.testing.assert_allclose(values, wanted[name], rtol=0, atol=atol, equal_nan=False, err_msg=name)

    return compare
