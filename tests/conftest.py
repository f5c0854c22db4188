import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keep tests away from the user's cache and data, and let subprocesses import this checkout."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EPIC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "kernels")]))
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
