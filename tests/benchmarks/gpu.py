"""On a GPU: run its tests, `epic bench-kernels` and the whole job, and write all that they find into one JSON file.

    python tests/benchmarks/gpu.py [--out FILE] [--force]      # or: make gpu

Each stage is stopped after ten minutes, and a stage that fails does not stop the next. The job runs on the full
simulated set, which takes 14 GB in the temporary folder, and again on the real data if EPIC_TEST_DATA names it.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from epic_kernels import regimes
from epic_kit.core.errors import EpicError
from epic_kit.core.files import output, require_writable
from epic_kit.models.transformer.backend import gpu_obstacle

ROOT = Path(__file__).resolve().parents[2]
STAGE_S = 600
KEPT_CHARACTERS = 30_000  # of the end of a command's output
ALLOWED_GAP = 0.01  # between the scores of the two back ends
# Workers compile side by side. Each takes whole files, so the tests that fill the card run one at a time.
TESTS = "-q -ra --tb=short -n 4 --dist loadfile tests/kernels tests/bench tests/models/transformer"


class StageError(Exception):
    pass


class Stage:
    """Commands that share a deadline, a scratch folder, and caches that start empty."""

    def __init__(self, scratch, seconds):
        self.scratch, self.found, self._deadline = scratch, {}, time.monotonic() + seconds

    def python(self, *arguments):
        """Run a command from the checkout, and return what it printed and its time in seconds."""
        caches = {name: str(self.scratch / name) for name in ("EPIC_CACHE", "TRITON_CACHE_DIR")}
        command, log, started = [sys.executable, *map(str, arguments)], self.scratch / "log", time.monotonic()
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=ROOT, env=os.environ | caches, stdout=file, stderr=file, start_new_session=True
            )
        try:
            failure = process.wait(max(0, self._deadline - started)) and f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            failure = "out of time"
        finally:
            with suppress(ProcessLookupError):  # its workers too, or they would keep the card busy
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        seconds, printed = time.monotonic() - started, log.read_text(errors="replace")
        if failure:
            self.found["output"] = printed[-KEPT_CHARACTERS:]
            raise StageError(f"{failure}: python {' '.join(command[1:])}")
        return printed, seconds

    def epic(self, *arguments):
        return self.python("-m", "epic_kit", *arguments)


def tests(stage):
    printed, _ = stage.python("-m", "pytest", *TESTS.split())
    stage.found["output"] = printed[-KEPT_CHARACTERS:]


def kernels(stage):
    path = stage.scratch / "kernels.json"
    try:
        printed, _ = stage.epic("bench-kernels", "--minutes", 6, "--json", path)
        stage.found["output"] = printed[-KEPT_CHARACTERS:]
    finally:
        if path.exists():  # a failed check writes it too
            stage.found["benchmark"] = json.loads(path.read_text())


def job(stage, folder):
    """Train and submit through the kernels from empty caches and from warm ones, then through PyTorch."""
    for name, backend in (("cold", "triton"), ("warm", "triton"), ("pytorch", "torch")):
        run, out = stage.scratch / f"{name}-run", stage.scratch / f"{name}-zip"
        _, train_s = stage.epic(
            "train", "--data", folder / "data", "--run-dir", run, "--device", "cuda", "--backend", backend
        )
        _, submit_s = stage.epic("submit", "--run-dir", run, "--out", out)
        stage.found[name] = {"train_s": round(train_s, 1), "submit_s": round(submit_s, 1)}
        printed, _ = stage.epic("score", next(out.glob("*.zip")), "--labels", folder / "labels", "--json")
        stage.found[name]["rmse"] = json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]["rmse"]
    ours, theirs = (stage.found[name]["rmse"] for name in ("cold", "pytorch"))
    if not abs(ours - theirs) <= ALLOWED_GAP:
        raise StageError(f"the kernels score {ours:.4f}, and PyTorch {theirs:.4f}")


def simulated_job(stage):
    stage.epic("simulate", stage.scratch / "set", "--size", "full")
    job(stage, stage.scratch / "set")


def run_stages(stages, out, facts, force=False, seconds=STAGE_S):
    """Return whether all passed. The file is rewritten after every stage, so an interrupted run leaves one too."""
    require_writable(out, force=force)
    report = facts | {"passed": False, "stages": {}}
    for name, work in stages.items():
        print(f"{name} ...", flush=True)
        started, failure = time.monotonic(), None
        with tempfile.TemporaryDirectory() as scratch:
            stage = Stage(Path(scratch), seconds)
            try:
                work(stage)
            except StageError as error:
                failure = str(error)
        report["stages"][name] = {"failure": failure, "seconds": round(time.monotonic() - started)} | stage.found
        report["passed"] = len(report["stages"]) == len(stages) and not any(
            done["failure"] for done in report["stages"].values()
        )
        with output(out, force=force) as path:
            path.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        print(f"{name}: {f'FAILED, {failure}' if failure else 'passed'}", flush=True)
    return report["passed"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.json"))
    parser.add_argument("--force", action="store_true", help="replace a file that epic-kit did not write")
    options = parser.parse_args(arguments)
    interpreted = "TRITON_INTERPRET is set" if regimes.interpreted() else None
    if obstacle := gpu_obstacle() or regimes.device_obstacle(torch.device("cuda")) or interpreted:
        sys.exit(f"Error: nothing was run, because {obstacle}.")
    stages = {"tests": tests, "kernels": kernels, "simulated job": simulated_job}
    if real := os.environ.get("EPIC_TEST_DATA"):
        stages["real job"] = partial(job, folder=Path(real).resolve())
    facts = {"gpu": torch.cuda.get_device_name(), "cores": len(os.sched_getaffinity(0)), "torch": torch.__version__}
    try:
        passed = run_stages(stages, options.out, facts, options.force)
    except EpicError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {options.out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
