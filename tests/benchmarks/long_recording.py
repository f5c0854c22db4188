"""Time `epic features` on a long CSV file of eight sensors at 1 kHz, beside pandas and NeuroKit2.

    python tests/benchmarks/long_recording.py                         # 8 hours, 1.7 GB in the temporary folder
    python tests/benchmarks/long_recording.py --hours 0.17 --pause 15 --alone

Install `neurokit2` first; it needs about 10 GB of memory for 8 hours. Each side runs as a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure, report


def write(path, hours, pause_hours):
    import numpy as np
    import polars as pl
    from tracks_against_neurokit import simulated

    minute = pl.DataFrame({name: signal.values for name, [signal] in simulated(60).signals.items()})
    minutes = round(60 * float(hours))
    with Path(path).open("wb") as file:
        for number in range(minutes):
            first_ms = 60_000 * number + round(3.6e6 * float(pause_hours)) * (2 * number >= minutes)
            rows = minute.select(pl.Series("time", first_ms + np.arange(60_000)), pl.all())
            rows.write_csv(file, include_header=not number, float_precision=3)


def peer(path):
    import pandas as pd
    from tracks_against_neurokit import Recording, Signal, neurokit

    frame = pd.read_csv(path)
    neurokit(Recording({name: [Signal(0, 1000, frame[name].to_numpy())] for name in frame.columns[1:]}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, default=8)
    parser.add_argument("--pause", type=float, default=0, help="hours without samples, in the middle")
    parser.add_argument("--alone", action="store_true", help="leave out pandas and NeuroKit2")
    parser.add_argument("--run-dir", help="also time `epic predict` with this run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EPIC_CACHE"] = str(Path(folder, "cache"))
        path, out = Path(folder, "long.csv"), Path(folder, "tracks.csv")
        subprocess.run([sys.executable, __file__, "write", path, str(options.hours), str(options.pause)], check=True)
        print(f"{path.stat().st_size / 1e9:.3f} GB of CSV")
        ours = measure("-m", "epic_kit", "features", path, "--out", out)
        report("features", ours, None if options.alone else measure(__file__, "peer", path), "pandas and NeuroKit2")
        if options.run_dir:
            rated = Path(folder, "rated")
            report("predict", measure("-m", "epic_kit", "predict", path, "--run-dir", options.run_dir, "--out", rated))


if __name__ == "__main__":
    if part := {"write": write, "peer": peer}.get("".join(sys.argv[1:2])):
        part(*sys.argv[2:])
    else:
        main()
