"""Time the commands that use a run, and their growth with the data.

    python tests/benchmarks/job.py DATA      # train, submit, report and predict on a data folder, from empty caches
    python tests/benchmarks/job.py --growth  # at ten times the recordings, and ten times their length

Every figure is a fresh process, start-up included. Peak memory needs Linux.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from reading import measure, report

from epic_kit.competition import simulate


def job(data, scratch, *options):
    shutil.rmtree(os.environ["EPIC_CACHE"], ignore_errors=True)
    shutil.rmtree(scratch / "run", ignore_errors=True)
    recording = min(data.glob("**/train/physiology/*.csv"))
    commands = {
        "train": ["--data", data, *options],
        "submit": ["--out", scratch],
        "report": ["--out", scratch / "report.html"],
        "predict": [recording, "--out", scratch / "predicted"],
    }
    return {
        name: measure("-m", "epic_kit", name, "--run-dir", scratch / "run", *rest) for name, rest in commands.items()
    }


def growth(scratch):
    """From 80 trials at 20 Hz with about 80 s of training each. Few steps, whose cost does not depend on the data."""
    base = {}
    for name, subjects, seconds in (("base", 10, 150), ("10x recordings", 100, 150), ("10x length", 10, 900)):
        simulate.SIZES[name] = simulate.Size(subjects, 20, (seconds,) * 8, 2e9)
        simulate.simulate(scratch / name, name)
        figures = job(scratch / name / "data", scratch, "--set", "steps=5")
        for what, figure in figures.items():
            report(f"{name}, {what}", figure, base.get(what), "base")
        base = base or figures
        shutil.rmtree(scratch / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("data", type=Path, nargs="?")
    choice.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["EPIC_CACHE"] = str(Path(temporary, "cache"))
        if options.growth:
            growth(Path(temporary))
        else:
            for what, figure in job(options.data, Path(temporary)).items():
                report(what, figure)
