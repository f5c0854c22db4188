"""Time loading, `check`, `score` and `features` against plain pandas, and their growth with the data.

    epic simulate FULL --size full
    python tests/benchmarks/reading.py FULL [load] [commands] [growth]

Every figure is a fresh process, start-up included. `features` is timed against the quickest functions of
`neurokit2`, so install that first.
"""

import argparse
import os
import shutil
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import measure, report

from epic_kit.competition import synthesis

LOAD = """
import sys
from epic_kit.competition.layout import find_folds
from epic_kit.competition.load import load_folds
load_folds(find_folds(sys.argv[1]), "tracks")
"""
PANDAS_LOOP = """
import sys, pathlib, pandas
for path in pathlib.Path(sys.argv[1]).rglob("*.csv"):
    pandas.read_csv(path)
"""
PANDAS_PAIRS = """
import sys, pathlib, zipfile, numpy, pandas
archive, root, rows = zipfile.ZipFile(sys.argv[1]), pathlib.Path(sys.argv[2]), []
for path in root.glob("**/test/annotations/*.csv"):
    name = path.relative_to(root)
    true, ours = pandas.read_csv(path), pandas.read_csv(archive.open(f"results/{name.as_posix()}"))
"""
PANDAS_CHECK = f"""{PANDAS_PAIRS}
    values = ours[["valence", "arousal"]]
    assert (true.time == ours.time).all() and ((values >= 0.5) & (values <= 9.5)).all().all()
"""
PANDAS_SCORE = f"""{PANDAS_PAIRS}
    rows.append((*name.parts[:2], *(((ours[d] - true[d]) ** 2).mean() ** 0.5 for d in ("valence", "arousal"))))
print(pandas.DataFrame(rows).groupby([0, 1]).mean().groupby(level=0).mean().mean().mean())
"""
NEUROKIT_FEATURES = """
import sys, pandas, neurokit2 as nk
frame = pandas.read_csv(sys.argv[1], index_col="time")
rate = lambda peaks: nk.signal_rate(peaks, 1000, len(frame))
tracks = nk.eda_phasic(nk.eda_clean(frame.gsr, 1000), 1000)
tracks["heart"] = rate(nk.ecg_peaks(nk.ecg_clean(frame.ecg, 1000), 1000)[1])
tracks["pulse"] = rate(nk.ppg_findpeaks(nk.ppg_clean(frame.bvp, 1000), 1000))
tracks["breath"] = rate(nk.rsp_findpeaks(nk.rsp_clean(frame.rsp, 1000), 1000)["RSP_Peaks"])
for name in frame.filter(like="emg"):
    tracks[name] = nk.emg_amplitude(nk.emg_clean(frame[name], 1000))
tracks[::200].to_csv(sys.argv[2])
"""


def cold_load(data):
    shutil.rmtree(os.environ["EPIC_CACHE"], ignore_errors=True)
    return measure("-c", LOAD, data)


def recording(seconds, seed):
    rng = np.random.default_rng(seed)
    person = synthesis.Person.draw(rng)
    felt = synthesis.ratings(rng, person, np.ones((seconds * 20 + 1, 2)))
    labels = pl.DataFrame({"time": np.arange(len(felt)) * 50, "valence": felt[:, 0], "arousal": felt[:, 1]})
    return pl.DataFrame({"time": np.arange(seconds * 1000 + 1)} | synthesis.sensors(rng, person, felt, 1000)), labels


def write_fold(root, trials, seconds):
    """Scenario 1 with `trials` distinct recordings in each split."""
    for seed, split in enumerate(("train", "test")):
        for kind, frame in zip(("physiology", "annotations"), recording(seconds, seed), strict=True):
            header, first, rest = frame.write_csv(float_precision=3).encode().split(b"\n", 2)
            (folder := root / "scenario_1" / split / kind).mkdir(parents=True)
            for subject in range(trials):
                own = first + b"%05d" % subject  # further decimals make the content distinct
                (folder / f"sub_{subject}_vid_0.csv").write_bytes(b"\n".join([header, own, rest]))


def write_submission(labels, path):
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in labels.glob("**/test/annotations/*.csv"):
            frame = pl.read_csv(file, columns=["time"])
            frame = frame.with_columns(valence=rng.uniform(4, 6, len(frame)), arousal=rng.uniform(4, 6, len(frame)))
            archive.writestr(f"results/{file.relative_to(labels).as_posix()}", frame.write_csv(float_precision=4))
    return path


def load(full, scratch):
    plain = measure("-c", PANDAS_LOOP, full / "data")
    report("reading and tracks, empty cache", cold_load(full / "data"), plain)
    report("second load", measure("-c", LOAD, full / "data"))


def commands(full, scratch):
    for size, within in (("scenario 4", "scenario_4"), ("all 960 files", "scenario_*")):
        root = scratch / size
        for name in ("data", "labels"):
            for folder in (full / name).glob(f"{within}/**/test/annotations"):
                shutil.copytree(folder, root / name / folder.relative_to(full / name))
        submission = write_submission(root / "labels", root / "EPiC23_bench_Attempt_1.zip")
        for command, name, script in (("check", "data", PANDAS_CHECK), ("score", "labels", PANDAS_SCORE)):
            ours = measure("-m", "epic_kit", command, submission, f"--{name}", root / name, repeats=3)
            report(f"{command}, {size}", ours, measure("-c", script, submission, root / name, repeats=3))
    for seconds in (50, 3600):
        source, out = scratch / "recording.csv", scratch / "tracks.csv"
        recording(seconds, 0)[0].write_csv(source, float_precision=3)
        ours = measure("-m", "epic_kit", "features", source, "--out", out, repeats=3)
        theirs = measure("-c", NEUROKIT_FEATURES, source, f"{out}.2", repeats=3)
        report(f"features, {seconds} s", ours, theirs, "NeuroKit2")


def growth(full, scratch):
    """From 96 recordings of 90 s, to ten times as many and to ten times as long."""
    base = {}
    for name, trials, seconds in (("base", 48, 90), ("10x recordings", 480, 90), ("10x length", 48, 900)):
        write_fold(root := scratch / "growth", trials, seconds)
        submission = write_submission(root, scratch / "EPiC23_bench_Attempt_1.zip")
        time.sleep(2)  # files younger than this are hashed on every load
        figures = {
            "first load": cold_load(root),
            "second load": measure("-c", LOAD, root),
            "check": measure("-m", "epic_kit", "check", submission, "--data", root),
            "score": measure("-m", "epic_kit", "score", submission, "--labels", root),
        }
        for what, figure in figures.items():
            report(f"{name}, {what}", figure, base.get(what), "base")
        base = base or figures
        shutil.rmtree(root)


if __name__ == "__main__":
    parts = {"load": load, "commands": commands, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("full", type=Path, help="the folder that `epic simulate --size full` wrote")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["EPIC_CACHE"] = str(Path(temporary, "cache"))
        for part in options.parts or parts:
            parts[part](options.full, Path(temporary))
