"""Time the commands that use a run, and their growth with the data.

    python tests/benchmarks/job.py DATA                     # train, submit, report and predict, from empty caches
    python tests/benchmarks/job.py DATA --against CHECKOUT  # the same, beside another version of the toolkit
    python tests/benchmarks/job.py DATA --busy 2            # the same, beside itself while two other processes spin
    python tests/benchmarks/job.py --growth                 # at ten times the recordings, and ten times their length

Every figure is a fresh process, start-up included. Further options, such as --model ridge, go to `epic train`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure, report

from epic_kit.competition import simulate


def job(data, scratch, *options, checkout=None):
    shutil.rmtree(os.environ["EPIC_CACHE"], ignore_errors=True)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    recording = min(data.glob("**/train/physiology/*.csv"))
    commands = {
        "train": ["--data", data, *options],
        "submit": ["--out", scratch],
        "report": ["--out", scratch / "report.html"],
        "predict": [recording, "--out", scratch / "predicted"],
    }
    paths = [checkout, checkout / "kernels"] if checkout else []
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, paths), os.environ.get("PYTHONPATH", "")])}
    return {
        name: measure("-m", "epic_kit", name, "--run-dir", scratch / "run", *rest, env=env, cwd=checkout)
        for name, rest in commands.items()
    }


def beside_busy(count, *arguments):
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        return job(*arguments)
    finally:
        for process in spinning:
            process.kill()


def growth(scratch):
    """From 80 trials at 20 Hz with about 80 s of training each. Few steps, whose cost does not depend on the data."""
    base = {}
    for name, subjects, seconds in (("base", 10, 150), ("10x recordings", 100, 150), ("10x length", 10, 900)):
        simulate.SIZES[name] = simulate.Size(subjects, 20, (seconds,) * 8, 2e9)
        simulate.simulate(scratch / name, name)
        figures = job(scratch / name / "data", scratch / "job", "--set", "steps=5")
        for what, figure in figures.items():
            report(f"{name}, {what}", figure, base.get(what), "base")
        base = base or figures
        shutil.rmtree(scratch / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("data", type=Path, nargs="?")
    choice.add_argument("--growth", action="store_true")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--against", type=Path, metavar="CHECKOUT")
    other.add_argument("--busy", type=int, metavar="PROCESSES")
    options, training = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["EPIC_CACHE"] = str(Path(temporary, "cache"))
        if options.growth:
            growth(Path(temporary))
        else:
            arguments = options.data.resolve(), Path(temporary, "job"), *training
            ours, theirs = job(*arguments), {}
            if options.against:
                theirs = job(*arguments, checkout=options.against.resolve())
            elif options.busy:
                ours, theirs = beside_busy(options.busy, *arguments), ours
            for what, figure in ours.items():
                report(what, figure, theirs.get(what), options.against or "alone")
